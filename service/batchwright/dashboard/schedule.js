// The page of one schedule: what it runs, when it runs next, and how its last jobs went.

import { actionButton, openSubmitted } from "./actions.js";
import { schedulePath, send } from "./api.js";
import { canAct } from "./connection.js";
import { confirmed } from "./dialogs.js";
import { h } from "./dom.js";
import { count, moment, number, plain } from "./format.js";
import { parametersAndOptions } from "./job-set-up.js";
import { loaded } from "./lists.js";
import { badge, card, facts, jobLink, pageTitle, table } from "./parts.js";
import { read } from "./resources.js";
import { setState, state } from "./route.js";
import { editScheduleDialog, MISSED } from "./schedule-forms.js";
import { watchPage } from "./screen.js";

const JOB_COLUMNS = [
  ["Job", (job) => jobLink(job.id)],
  ["Status", (job) => badge(job)],
  ["Submitted", (job) => moment(job.created_at), "optional"],
];

export const pausedBadge = () => h("span.badge.warn", "Paused");

export function schedulePage(name) {
  const resource = read("schedule", schedulePath(name));
  const content = (schedule) => [
    pageTitle(schedule.name, schedule.paused && pausedBadge(), canAct() && allButtons(schedule)),
    h("div.columns", { "data-key": "about" }, whatCard(schedule), whenCard(schedule)),
    card(
      "Last jobs",
      table(JOB_COLUMNS, schedule.last_jobs, (job) => job.id, "It has not run yet."),
    ),
  ];
  return {
    title: name,
    content: [loaded(resource, content), !resource.value && h("a", { href: "#/schedules" }, "Back to the schedules")],
    dialog: resource.value && state().edit && canAct() ? editScheduleDialog(resource.value) : null,
  };
}

/** Return the buttons that pause or resume a schedule, and that run it now. */
export function scheduleButtons({ name, job, paused }, classes = "") {
  const post = (verb) => send("POST", `${schedulePath(name)}/${verb}`, {});
  async function runNow() {
    if (await confirmed(`Submit the ${job} job of “${name}” now?`, "Run it now")) await openSubmitted(post("run"));
  }
  const button = (text, work) => actionButton(text, work, classes, { "aria-label": `${text} ${name}` });
  return [
    paused ? button("Resume", () => post("resume")) : button("Pause", () => post("pause")),
    button("Run now", runNow),
  ];
}

function allButtons(schedule) {
  async function remove() {
    if (!(await confirmed(`Delete the schedule “${schedule.name}”? Its jobs go on.`, "Delete it"))) return;
    const hasStayed = watchPage();
    await send("DELETE", schedulePath(schedule.name));
    if (hasStayed()) location.replace("#/schedules");
  }
  return [
    scheduleButtons(schedule),
    h("button", { "data-key": "edit", onclick: () => setState({ edit: "open" }) }, "Edit…"),
    actionButton("Delete", remove, "danger"),
  ];
}

function whatCard(schedule) {
  const { query, requests } = schedule;
  return card(
    "What it runs",
    facts([
      ["Class", schedule.job],
      query && ["Query", h("code", query.sql ?? query.soql)],
      query?.key && ["Key", [query.key].flat().join(", ")],
      query?.params && Object.keys(query.params).length > 0 && ["Query parameters", h("code", plain(query.params))],
      requests > 0 && ["Records", `${count(requests, "record")}, kept with the schedule`],
      ...parametersAndOptions(schedule),
    ]),
  );
}

function whenCard(schedule) {
  const nextRuns = schedule.next_runs.map((at) => h("div", moment(at, schedule.timezone)));
  return card(
    "When it runs",
    facts([
      ["Cron", h("code", schedule.cron)],
      ["Time zone", schedule.timezone],
      ["Next runs", schedule.paused ? "None while it is paused, and none are made up afterwards" : nextRuns],
      ["Missed times", new Map(MISSED).get(schedule.missed)],
      ["Overlap", schedule.overlap ? "Yes" : "No"],
      ["Fired", number(schedule.fired)],
      ["Skipped", number(schedule.skipped)],
      ["Created", `${moment(schedule.created_at)} by ${schedule.created_by}`],
    ]),
  );
}
