// The panel that lists a job's threads, each with a chart of its chunks over time.

import { paced } from "./api.js";
import { h } from "./dom.js";
import { clock, number } from "./format.js";
import { card, failures, legend, pager, table } from "./parts.js";

const WIDTH = 400;
const MAX_ATTEMPTS_KEPT = 2000; // Beyond this many in a thread, neighbouring attempts are merged.
const RANKS = ["skipped", "succeeded", "lost"]; // Where attempts share a column, the later rank is shown.
const MIN_FAILED_HEIGHT = 0.2; // This keeps one failure among thousands visible.

export function threadsPanel({ path, get, asOf, draw, reload }) {
  const cursors = [];
  const attempts = new Map();
  let threads,
    lastPosition = 0;

  // Attempts load separately, because a long job has many pages of them and the rest need not wait.
  const loadAttempts = paced(async () => {
    for (let isMore = true; isMore && path.endsWith(location.hash.slice(1));) {
      const page = await get(`${path}/attempts`, { after: lastPosition, limit: 1000 }).catch(() => ({ items: [] }));
      for (const each of page.items) remember(each);
      isMore = Boolean(page.next);
      if (page.items.length) draw();
    }
  });

  function remember(attempt) {
    const rank = attempt.loss ? 2 : attempt.succeeded ? 1 : 0;
    let list = attempts.get(attempt.thread) ?? [];
    list.push({
      position: (lastPosition = attempt.position),
      from: Date.parse(attempt.started_at),
      to: Date.parse(attempt.ended_at),
      rank,
      failed: attempt.failed / (attempt.succeeded + attempt.failed + attempt.skipped || 1),
    });
    if (list.length >= MAX_ATTEMPTS_KEPT) {
      list = list.flatMap((each, place) =>
        place % 2 ? { ...each, ...worse(each, list[place - 1]), from: list[place - 1].from } : [],
      );
    }
    attempts.set(attempt.thread, list);
  }

  return {
    async load() {
      loadAttempts();
      threads = await get(`${path}/threads`, { limit: 20, after: cursors.at(-1), as_of: asOf() });
    },

    draw(job) {
      const lists = [...attempts.values()];
      const [from, to] = [
        Math.min(...lists.map((list) => list[0].from)),
        Math.max(...lists.map((list) => list.at(-1).to)),
      ];
      const chart = (thread) =>
        chunkChart(
          (attempts.get(thread.id) ?? []).filter((each) => each.position <= job.position),
          from,
          to,
        );
      return card(
        ["Threads", legend("succeeded", "failed", "lost")],
        table(
          [
            ["#", (thread) => thread.id],
            ["Status", (thread) => thread.status, "optional"],
            ["Requests", (thread) => `${number(thread.first)}–${number(thread.last)}`, "optional"],
            [lists.length ? `Chunks, ${clock(from)} to ${clock(to)}` : "Chunks", chart, "wide"],
            ["Succeeded", (thread) => number(thread.succeeded), "number.optional"],
            ["Failed", (thread) => failures(thread.failed), "number"],
            ["Pending", (thread) => number(thread.pending), "number"],
          ],
          threads?.items,
          (thread) => thread.id,
          "No thread has started.",
        ),
        pager(cursors, threads?.next, reload),
      );
    },
  };
}

const worse = (a, b) => ({ rank: Math.max(a.rank, b.rank), failed: Math.max(a.failed, b.failed) });

/** Draw a thread's attempts between two times. The red part of a bar is the share of requests that failed. */
function chunkChart(attempts, from, to) {
  const column = (at) => Math.min(WIDTH - 1, Math.floor(((at - from) / Math.max(to - from, 1)) * WIDTH));
  const columns = new Array(WIDTH).fill({ rank: -1, failed: 0 });
  for (const each of attempts) {
    const [first, end] = [column(each.from), column(each.to)];
    const last = end - first > 3 ? end - 2 : end; // A wide bar ends early, to leave a gap before the next.
    for (let x = first; x <= last; x++) columns[x] = worse(columns[x], each);
  }
  const bars = [];
  columns.forEach(({ rank, failed }, x) => {
    const [red, before] = [failed && Math.max(failed, MIN_FAILED_HEIGHT), bars.at(-1)];
    if (before?.rank === rank && before.red === red) before.width++;
    else bars.push({ x, width: 1, rank, red });
  });
  const label = `${attempts.length} attempts, ${attempts.filter((each) => each.failed).length} with failures`;
  return h(
    "svg.chunks",
    { viewBox: `0 0 ${WIDTH} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    bars.map(({ x, width, rank, red }) => [
      rank >= 0 && h(`rect.${RANKS[rank]}`, { x, width, height: 1 }),
      red > 0 && h("rect.failed", { x, width, y: 1 - red, height: red }),
    ]),
  );
}
