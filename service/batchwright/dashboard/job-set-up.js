// The panels that show how a job was set up, and what the governor has counted for it.

import { h } from "./dom.js";
import { describeTimeLimit } from "./field-time-limit.js";
import { amounts, label, moment, number, plain } from "./format.js";
import { card, facts, jobLink, scheduleLink, table, userValue } from "./parts.js";
import { read } from "./resources.js";

const OPTION_FORMATS = { scheduled_at: moment, time_limit: describeTimeLimit, budget: amounts, after: jobLink };

/** Return the facts of a job's or a schedule's parameters, and of those options that are set. */
export function parametersAndOptions({ params, options }) {
  const set = Object.entries(options).filter(([, value]) => value !== null && value !== false);
  return [
    ...Object.entries(params).map(([name, value]) => [h("code", name), userValue(value)]),
    ...set.map(([name, value]) => [label(name), value === true ? "Yes" : (OPTION_FORMATS[name] ?? plain)(value)]),
  ];
}

export function setUpCard(job) {
  const versions = job.fingerprints.length ? job.fingerprints : [job.fingerprint];
  return card(
    "Set-up",
    facts([
      ...parametersAndOptions(job),
      ["Kind", job.kind],
      ["Submitted", `${moment(job.created_at)} by ${job.created_by}`],
      ["Parent", job.parent && jobLink(job.parent)],
      ["Schedule", job.schedule && scheduleLink(job.schedule)],
      ["Run", job.run],
      ["Code", h("code", versions.join(" → "))],
    ]),
  );
}

export function usageCard({ usage: { total, peak } }) {
  const limits = read("limits", "v1/limits", { version: "fixed" }).value?.per_attempt;
  const columns = [
    ["Resource", (name) => h("code", name)],
    ["In all", (name) => number(total[name]), "number"],
    ["Most in a chunk", (name) => number(peak[name] ?? 0), "number"],
    limits && ["Limit", (name) => (name in limits ? number(limits[name]) : "–"), "number"],
  ];
  const usage = table(columns, Object.keys(total), (name) => name, "Nothing has been used yet.");
  return card("Governor usage", usage);
}
