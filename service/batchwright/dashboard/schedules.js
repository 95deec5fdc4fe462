// The page that lists the schedules, and creates one.

import { canAct } from "./connection.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { loaded } from "./lists.js";
import { badge, card, jobLink, scheduleLink, table } from "./parts.js";
import { read } from "./resources.js";
import { newScheduleCard } from "./schedule-forms.js";
import { pausedBadge, scheduleButtons } from "./schedule.js";

function nextRun(schedule) {
  if (schedule.paused) return pausedBadge();
  return [moment(schedule.next_runs[0], schedule.timezone), h("div.muted", schedule.timezone)];
}

const name = (schedule) => [h("strong", scheduleLink(schedule.name)), h("div", h("code", schedule.cron))];
const lastJob = ({ last_jobs: [job] }) => (job ? h("span.buttons", jobLink(job.id), badge(job)) : "–");

export function schedulesPage() {
  const columns = [
    ["Name", name, "text"],
    ["Class", (schedule) => schedule.job, "text.optional"],
    ["Next run", nextRun, "folds"],
    ["Last job", lastJob, "optional"],
    canAct() && ["", (schedule) => h("span.buttons.folds", scheduleButtons(schedule, "small")), "number"],
  ];
  const list = ({ items }) => table(columns, items, (schedule) => schedule.name, "There are no schedules.");
  const content = [card("Schedules", loaded(read("schedules", "v1/schedules"), list)), canAct() && newScheduleCard()];
  return { title: "Schedules", content };
}
