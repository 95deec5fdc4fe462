// The buttons for the actions that a job's status allows.

import { actionButton, keepIdempotencyHeader, openSubmitted } from "./actions.js";
import { jobPath, send } from "./api.js";
import { confirmed } from "./dialogs.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { canUndo, previewUndo } from "./job-undo.js";
import { setState } from "./route.js";

/** Post a command for a job. If the job was restored from a backup, first have the user accept repeats. */
export async function steer(job, verb, body = {}) {
  const path = `${jobPath(job.id)}/${verb}`;
  try {
    return await send("POST", path, body);
  } catch (error) {
    const question = `${job.id} comes from a backup. If it goes on, chunks may run twice.`;
    if (error.code !== "restored" || !(await confirmed(question, "Go on anyway"))) throw error;
    return send("POST", path, { ...body, allow_repeats: true });
  }
}

export const canRetry = (job) => job.status === "Completed" && !job.undone_by;

export const controls = (job) => [goingOn(job), job.outcome ? afterTheEnd(job) : whileUnfinished(job)];

function goingOn(job) {
  const isStopped = job.status === "Paused" || job.outcome === "Incomplete";
  const canResume = isStopped && !job.stopping && !job.undone_by;
  const hasFailures = canRetry(job) && job.failed > 0;
  const awaitsDate = job.status === "Scheduled" && job.waiting_for?.reason === "date";
  async function overwrite() {
    const question = `Take back the ${number(job.failed)} failed rows too? The edits made to them since are lost.`;
    if (await confirmed(question, "Overwrite the edits")) await steer(job, "retry", { overwrite: true });
  }
  return [
    job.status === "New" && actionButton("Start", () => steer(job, "start"), "primary"),
    awaitsDate && actionButton("Start now", () => steer(job, "start"), "primary"),
    canResume && actionButton("Resume", () => steer(job, "resume"), "primary"),
    canResume &&
      job.failed > 0 &&
      actionButton("Resume with the failed", () => steer(job, "resume", { retry_failed: true })),
    hasFailures && actionButton(`Retry ${number(job.failed)} failed`, () => steer(job, "retry"), "primary"),
    hasFailures && job.undoes && !job.dry_run && actionButton("Overwrite later edits…", overwrite, "danger"),
  ];
}

function whileUnfinished(job) {
  const canPause = !["Paused", "New"].includes(job.status) && !job.stopping;
  async function abort() {
    const question = `Abort ${job.id}? What it has committed stays, and it can be resumed.`;
    if (await confirmed(question, "Abort the job")) await steer(job, "abort");
  }
  return [
    canPause && actionButton("Pause", () => steer(job, "pause")),
    h("button", { "data-key": "options", onclick: () => setState({ options: "open" }) }, "Options…"),
    actionButton("Abort", abort, "danger"),
  ];
}

function afterTheEnd(job) {
  const headers = keepIdempotencyHeader();
  async function clone(question, verb) {
    const earlier = job.cloned_as ? `${job.cloned_as} was already made from this job, and is real. ` : "";
    if (!(await confirmed(earlier + question, verb))) return;
    await openSubmitted(send("POST", `${jobPath(job.id)}/clone`, {}, { headers }));
  }
  const undoable = job.options.undoable ? "It can be undone." : "It is not undoable.";
  const isNextStep = job.outcome === "Success" && !job.cloned_as;
  const runForReal = () =>
    clone(
      `Run ${job.job} for real, on all of its records? This time its writes are committed. ${undoable}`,
      "Run it for real",
    );
  const runAgain = () =>
    clone(`Run ${job.job} again as a new job, on all of its records? It makes its writes again.`, "Run it again");
  return [
    !job.undoes && job.dry_run && actionButton("Run for real…", runForReal, isNextStep ? "primary" : ""),
    !job.undoes && !job.dry_run && actionButton("Run again…", runAgain),
    canUndo(job) && actionButton("Undo…", () => previewUndo(job), "danger"),
  ];
}
