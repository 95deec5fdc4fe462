// The overview's list of jobs, the newest first.

import { url } from "./api.js";
import { canAct } from "./connection.js";
import { h } from "./dom.js";
import { moment, number } from "./format.js";
import { cursor, filter, loaded, pager } from "./lists.js";
import { badge, card, failures, jobLink, progress, table } from "./parts.js";
import { read } from "./resources.js";
import { state } from "./route.js";

// The list shows a job's outcome as if it were its status, so one filter offers both.
const OUTCOMES = ["Success", "Errors", "Incomplete"];
const STATUSES = [
  ["", "Any status"],
  ...["New", "Scheduled", "Holding", "Queued", "Preparing", "Processing", "Paused", "Completed"],
  ["Errors", "Completed with errors"],
  ["Success", "Completed without errors"],
  ...["Failed", "Aborted"],
  ["Incomplete", "Failed or aborted"],
];

const COLUMNS = [
  ["Job", (job) => [jobLink(job.id), h("small.phone", nameOf(job))], "text"],
  ["Class", nameOf, "text.optional"],
  ["Status", (job) => badge(job)],
  ["Progress", (job) => progress(job), "wide.optional"],
  ["Requests", (job) => number(job.requests), "number.optional"],
  ["Failed", (job) => failures(job.failed), "number.optional"],
  ["Submitted", (job) => moment(job.created_at), "optional"],
  ["By", (job) => job.created_by, "text.optional"],
];

function nameOf(job) {
  return job.dry_run ? `${job.job} (dry run)` : job.job;
}

export function jobsCard(classNames) {
  const { status, class: jobClass, page } = state();
  const query = { [OUTCOMES.includes(status) ? "outcome" : "status"]: status, job: jobClass };
  const jobs = read("jobs", url("v1/jobs", { ...query, limit: 15, after: cursor("page") }));
  const whenEmpty =
    status || jobClass || page
      ? "No job matches."
      : ["No job has been submitted yet. ", canAct() && h("a", { href: "#/new" }, "Submit one.")];
  const filters = h(
    "div.row",
    filter("status", "Status", STATUSES, "page"),
    filter("class", "Class", [["", "Any class"], ...classNames], "page"),
  );
  return card(
    ["Jobs", filters],
    loaded(jobs, ({ items }) => [
      table(COLUMNS, items, (job) => job.id, whenEmpty),
      pager("page", jobs, ["Newer", "Older"]),
    ]),
  );
}
