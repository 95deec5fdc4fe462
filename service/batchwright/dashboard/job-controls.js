// The buttons for the actions that a job's status allows.

import { send } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { act, confirmed } from "./parts.js";
import { changeForm, loadOptionSchemas } from "./submission-form.js";

/** Post a command for a job. If the job was restored from a backup, first have the user accept repeats. */
export async function steer(path, body) {
  try {
    return await send("POST", path, body);
  } catch (error) {
    const question = "This job comes from a backup. If it goes on, chunks may run twice.";
    if (error.code !== "restored" || !(await confirmed(question, "Go on anyway"))) throw error;
    return send("POST", path, { ...body, allow_repeats: true });
  }
}

export function controls(job, { path, get, changed }) {
  const post = async (verb, body = {}) => changed(await steer(`${path}/${verb}`, body));
  const button = (text, work, classes = "") => h(`button.${classes}`, { "data-key": text, onclick: act(work) }, text);
  const isUnfinished = !job.outcome;
  const canResume = (job.status === "Paused" || job.outcome === "Incomplete") && !job.stopping;

  const resume = (retry_failed) => post("resume", { retry_failed });
  const abort = async () =>
    (await confirmed(`Abort ${job.id}? What it has committed stays, and it can be resumed.`, "Abort the job")) &&
    post("abort");

  return h(
    "div.row",
    job.status === "New" && button("Start", () => post("start"), "primary"),
    canResume && button("Resume", () => resume(null), "primary"),
    canResume && job.failed > 0 && button("Resume with the failed", () => resume(true)),
    job.outcome === "Errors" && button(`Retry ${number(job.failed)} failed`, () => post("retry"), "primary"),
    isUnfinished && !["Paused", "New"].includes(job.status) && !job.stopping && button("Pause", () => post("pause")),
    isUnfinished && button("Options…", () => openOptionsDialog(job, { path, get, changed })),
    isUnfinished && button("Abort", abort, "danger"),
  );
}

async function openOptionsDialog(job, { path, get, changed }) {
  const form = changeForm(job, await loadOptionSchemas(get, "OptionChanges"));
  const problem = h("p.toned.bad", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      changed(await send("PATCH", path, form.read(event.target)));
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
    }
  }
  const dialog = h(
    "dialog",
    { onclose: () => dialog.remove(), "aria-label": "Options" },
    h(
      "form.stack",
      { onsubmit },
      h("h2", `Options of ${job.id}`),
      h("div.fields", form.fields),
      problem,
      h(
        "div.row",
        h("button.primary", "Save"),
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
