// The panel that charts the size of a job's chunks and its waits, on one axis of time.

import { h } from "./dom.js";
import { duration, moment, number } from "./format.js";
import { card } from "./parts.js";
import { COLUMNS, columnsBetween, runsOf, timeChart } from "./time-chart.js";

const WAITING = new Set(["Scheduled", "Holding", "Queued", "Paused"]);
const SHORTEST_WAIT_MS = 100; // Every job passes through Holding and Queued, mostly in no time.

export function overTimeCard(job, history, attempts) {
  const spans = attempts.filter((span) => span.position <= job.position);
  if (!spans.length || !job.started_at) return null;
  const lines = history.filter((line) => line.position <= job.position);
  const from = Date.parse(job.started_at);
  const to = Math.max(spans.at(-1).to, Date.parse(lines.at(-1)?.at ?? job.started_at));
  const columnOf = columnsBetween(from, to);
  return card(
    "Over time",
    // With concurrency, requests are reported as they end, so a report says nothing about the size of a chunk.
    job.options.concurrency === 1 && chunkSizes(job, spans, columnOf),
    waits(job, waitsOf(job, lines, to), columnOf),
    h("small.row.spread", h("span", moment(from)), h("span", moment(to))),
  );
}

const chartRow = (title, summary, chart) =>
  h("div.series", { "data-key": title }, h("div.row.spread", h("span", title), h("small", summary)), chart);

function chunkSizes(job, spans, columnOf) {
  const columns = new Array(COLUMNS).fill(0);
  for (const span of spans) columns.fill(span.chunkSize, columnOf(span.from), columnOf(span.to) + 1);
  const sizes = spans.map((span) => span.chunkSize);
  const [least, most] = [Math.min(...sizes), Math.max(...sizes)];
  const bars = runsOf(columns)
    .filter((run) => run.value)
    .map(({ x, width, value }) => {
      const height = Math.max(value / most, 0.03);
      return h("rect.size", { x, width, y: 1 - height, height }, h("title", number(value)));
    });
  const range = least === most ? number(most) : `${number(least)} to ${number(most)}`;
  const summary = `${range}${job.outcome ? "" : `; set to ${number(job.chunk_size)} now`}`;
  return chartRow("Chunk size", summary, timeChart("sizes", `Chunk size: ${summary}`, bars));
}

/** Return each wait since the job began, with its `kind`, its times, and the history's words for it. */
function waitsOf(job, lines, end) {
  // The job's own timeline would name each status, but a long one has its middle left out.
  const moments = lines
    .filter((line) => line.type === "job.status_changed")
    .map(({ at, text }) => ({ kind: /now (\w+)/.exec(text)?.[1], from: Date.parse(at), text }));
  return moments
    .map((each, place) => ({ ...each, to: moments[place + 1]?.from ?? end }))
    .filter((wait) => WAITING.has(wait.kind) && wait.from >= Date.parse(job.started_at))
    .filter((wait) => wait.to - wait.from >= SHORTEST_WAIT_MS);
}

function waits(job, all, columnOf) {
  const total = (group) => group.reduce((sum, wait) => sum + wait.to - wait.from, 0) / 1000;
  const totals = [...Map.groupBy(all, (wait) => wait.kind)].map(([kind, group]) => `${kind} ${duration(total(group))}`);
  if (WAITING.has(job.status)) totals.push(`${job.status} since ${moment(job.timeline.at(-1).at)}`);
  const summary = totals.join(", ") || "It has not been paused or held back";
  const bars = all.map((wait) => {
    const x = columnOf(wait.from);
    const title = h("title", `${moment(wait.from)}, for ${duration(total([wait]))}: ${wait.text}`);
    const tone = wait.kind === "Paused" ? "skipped" : "lost";
    return h(`rect.${tone}`, { x, width: columnOf(wait.to) - x + 1, height: 1 }, title);
  });
  return chartRow("Waits", summary, timeChart("chunks", `Waits: ${summary}`, bars));
}
