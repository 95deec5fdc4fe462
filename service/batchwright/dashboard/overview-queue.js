// The overview's slots with the jobs that are active, and the flex queue of those that come next.

import { actionButton } from "./actions.js";
import { jobPath, send } from "./api.js";
import { canAct } from "./connection.js";
import { h } from "./dom.js";
import { duration, number, percent } from "./format.js";
import { badge, card, jobLink, progress, table } from "./parts.js";

const MOST_FREE_TILES = 10;
const ACTIVE_COLUMNS = [
  ["Active job", (job) => jobLink(job.id, job.job), "text"],
  ["Status", (job) => badge(job), "optional"],
  ["Progress", (job) => progress(job), "wide"],
  ["Done", (job) => percent(job.percent_completed / 100), "number"],
  ["Rate", (job) => (job.rate ? `${number(job.rate)}/s` : "–"), "number.optional"],
  ["Left", (job) => (job.eta_s == null ? "–" : duration(job.eta_s)), "number.optional"],
];

export function slotsCard({ slots, running, active }) {
  const free = Math.max(0, slots - running.length);
  const freeTiles = free > MOST_FREE_TILES ? [`${free} free`] : new Array(free).fill("Free");
  return card(
    ["Slots", h("small", `${running.length} of ${slots} busy`)],
    h(
      "div.slots",
      running.map((attempt) => busyTile(attempt, active)),
      freeTiles.map((text) => h("div.slot", text)),
    ),
    active.length > 0 && table(ACTIVE_COLUMNS, active, (job) => job.id),
  );
}

function busyTile(attempt, active) {
  const [first, last] = [attempt.requests[0]?.[0], attempt.requests.at(-1)?.[1]];
  return h(
    "a.slot",
    { href: `#/jobs/${attempt.job}` },
    h("strong", active.find((job) => job.id === attempt.job).job),
    h("small", attempt.job, attempt.thread && h("span.optional", ` · thread ${attempt.thread}`)),
    h("small", first ? [h("span.optional", "requests "), `${number(first)}–${number(last)}`] : attempt.phase),
  );
}

export function queueCard(jobs, limits) {
  // A move names the neighbour that the user saw, so it means the same if the queue has changed meanwhile.
  function moves(job, place) {
    const [above, below] = [jobs[place - 1]?.id, jobs[place + 1]?.id];
    return h(
      "span.buttons",
      moveButton(job, "First", "to the front", above && { to: "front" }),
      moveButton(job, "↑", "up", above && { before: above }),
      moveButton(job, "↓", "down", below && { after: below }),
    );
  }
  const columns = [
    ["#", (_, place) => place + 1],
    ["Job", (job) => jobLink(job.id)],
    ["Class", (job) => job.job, "text.optional"],
    canAct() && ["Move", moves, "number"],
  ];
  const list = table(columns, jobs, (job) => job.id, "No job is holding.");
  return card(["Flex queue", h("small", `${jobs.length} of ${limits.flex_queue.limit}`)], h("div.queue", list));
}

function moveButton(job, text, direction, where) {
  const attributes = { "aria-label": `Move ${job.id} ${direction}`, title: `Move ${direction}`, disabled: !where };
  return actionButton(text, () => send("POST", `${jobPath(job.id)}/move`, where), "small", attributes);
}
