// What matters most about a job: how far it has come, what it has spent, and anything that its operator should know.

import { h } from "./dom.js";
import { clock, duration, moment, number, percent, plain } from "./format.js";
import { banner, banners, card, facts, failures, figures, jobLink, progress, toneOf } from "./parts.js";
import { readJobClasses } from "./schema-fields.js";

const MOST_STATUSES_SHOWN = 16;

export function notices({ job, canSteer }) {
  const wasStopped = job.stop_reason && job.stop_reason !== "User";
  return [
    banner("idle", job.erased && "Its records have been pruned, so it cannot run again.", "erased"),
    banner("idle", job.waiting_for && describeWait(job.waiting_for), "wait"),
    banner(
      "idle",
      job.undoes && [job.dry_run ? "It is a preview of undoing " : "It undoes ", jobLink(job.undoes), "."],
      "undoes",
    ),
    banner("idle", job.undone_by && ["It is undone by ", jobLink(job.undone_by), "."], "undone"),
    banner("idle", job.dry_run && job.cloned_as && ["It was run for real as ", jobLink(job.cloned_as), "."], "cloned"),
    banners("warn", [wasStopped && job.extended_status, ...job.warnings, canSteer && newerCode(job)]),
  ];
}

const describeWait = ({ reason, detail, until }) =>
  reason === "date" ? `Waiting until ${moment(until)}, your time.` : detail;

/** Return a warning if the user may run more of this job, and its code is no longer what it last ran. */
function newerCode(job) {
  const mayGoOn = job.status === "Paused" || (job.outcome && (job.outcome !== "Success" || job.dry_run));
  if (!mayGoOn || job.undoes || job.undone_by) return null;
  const now = readJobClasses(job.position).value?.items.find((each) => each.name === job.job)?.fingerprint;
  if (!now || now === job.fingerprint) return null;
  const versions = `from ${job.fingerprint} to ${now}`;
  return `The code of ${job.job} has changed since this job ran it, ${versions}. Whatever runs next uses the new code.`;
}

export function progressCard(job) {
  const ofRun = job.result_run !== null && job.result_run !== job.run ? ` (from run ${job.result_run})` : "";
  const statuses = job.timeline
    .slice(-MOST_STATUSES_SHOWN)
    .map(({ status, at }) => h("li", status, h("small", { title: moment(at) }, clock(at))));
  return card(
    "Progress",
    progress(job, "large"),
    figures([
      job.status === "Preparing"
        ? ["Records read", number(job.records_read)]
        : ["Done", percent(job.percent_completed / 100)],
      ["Succeeded", number(job.succeeded)],
      ["Failed", failures(job.failed)],
      ["Skipped", number(job.skipped)],
      ["Pending", number(job.pending)],
      ["Success ratio", percent(job.success_ratio)],
      ["Rate", job.rate ? `${number(job.rate)}/s` : "–"],
      job.outcome ? ["Took", duration(job.active_s)] : ["Time left", job.eta_s == null ? "–" : duration(job.eta_s)],
    ]),
    h(`ol.timeline.${toneOf(job)}`, { "aria-label": "Status timeline" }, statuses),
    facts([
      ...spending(job),
      ...Object.entries(job.counters).map(([name, value]) => [
        name,
        typeof value === "number" ? number(value) : plain(value),
      ]),
      job.result !== null && [`Result${ofRun}`, h("code", plain(job.result))],
    ]),
  );
}

function spending(job) {
  const budget = job.options.budget ?? {};
  return Object.keys({ ...budget, ...job.spent }).map((name) => {
    const [spent, limit] = [plain(job.spent[name] ?? 0), plain(budget[name])];
    if (!limit) return [`Spent, ${name}`, spent];
    const meter = h("progress", { value: spent, max: limit, "aria-label": `Share of the budget for ${name}` });
    return [`Spent, ${name}`, h("span.row", `${spent} of ${limit}`, meter)];
  });
}
