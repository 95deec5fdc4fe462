// The panel that lists a job's threads, each with a chart of its chunks over time.

import { h } from "./dom.js";
import { clock, count, number } from "./format.js";
import { RANKS, worse } from "./job-attempts.js";
import { cursor, loaded, pager } from "./lists.js";
import { card, failures, legend, table } from "./parts.js";
import { COLUMNS, columnsBetween, runsOf, timeChart } from "./time-chart.js";

const MIN_FAILED_HEIGHT = 0.2; // This keeps one failure among thousands visible.

export function threadsCard(view, attempts) {
  const threads = view.read("threads", "threads", { limit: 20, after: cursor("threads") });
  const all = attempts.value?.all.spans ?? [];
  const [from, to] = [Math.min(...all.map((span) => span.from)), all.at(-1)?.to];
  function chart(thread) {
    const spans = attempts.value?.byThread.get(thread.id)?.spans ?? [];
    const ended = spans.filter((span) => span.position <= view.job.position);
    return chunkChart(ended, columnsBetween(from, to));
  }
  const columns = [
    ["#", (thread) => thread.id],
    ["Status", (thread) => thread.status, "optional"],
    ["Requests", (thread) => `${number(thread.first)}–${number(thread.last)}`, "optional"],
    [["Chunks", all.length > 0 && h("span.optional", `, ${clock(from)} to ${clock(to)}`)], chart, "wide"],
    ["Succeeded", (thread) => number(thread.succeeded), "number.optional"],
    ["Failed", (thread) => failures(thread.failed), "number"],
    ["Pending", (thread) => number(thread.pending), "number"],
  ];
  return card(
    ["Threads", legend("succeeded", "failed", "skipped", "lost")],
    attempts.error && loaded(attempts, () => null, "attempts"),
    loaded(threads, ({ items }) => [
      table(columns, items, (thread) => thread.id, "No thread has started."),
      pager("threads", threads),
    ]),
  );
}

/** Draw a thread's attempts. The red part of a bar is the share of requests that failed. */
function chunkChart(spans, columnOf) {
  const columns = new Array(COLUMNS).fill({ rank: -1, failedShare: 0 });
  for (const span of spans) {
    const [first, end] = [columnOf(span.from), columnOf(span.to)];
    const last = end - first > 3 ? end - 2 : end; // A wide bar ends early, to leave a gap before the next.
    for (let x = first; x <= last; x++) columns[x] = worse(columns[x], span);
  }
  const isSame = (a, b) => a.rank === b.rank && a.failedShare === b.failedShare;
  const bars = runsOf(columns, isSame).map(({ x, width, value: { rank, failedShare } }) => {
    const red = Math.max(failedShare, MIN_FAILED_HEIGHT);
    return [
      rank >= 0 && h(`rect.${RANKS[rank]}`, { x, width, height: 1 }),
      failedShare > 0 && h("rect.failed", { x, width, y: 1 - red, height: red }),
    ];
  });
  const attempts = spans.reduce((total, span) => total + span.attempts, 0);
  const hasFailures = spans.some((span) => span.failedShare);
  return timeChart("chunks", `${count(attempts, "attempt")}${hasFailures ? ", with failures" : ""}`, bars);
}
