// A job's threads, each with a picture of its chunks over time.

import { get, paced } from "./api.js";
import { h } from "./dom.js";
import { clock, number } from "./format.js";
import { card, failures, legend, pager, table } from "./parts.js";

const WIDTH = 400;
const KEPT = 2000; // for a thread; beyond that, neighbours are merged
const RANKS = ["skipped", "succeeded", "lost", "failed"]; // the later shows where attempts share a column

export function threadsPanel({ path, asOf, draw, reload }) {
  const cursors = [];
  const attempts = new Map();
  let threads,
    seen = 0;

  // On its own, since a long job has many pages of them and nothing else need wait.
  const loadAttempts = paced(async () => {
    for (let isMore = true; isMore && path.endsWith(location.hash.slice(1));) {
      const page = await get(`${path}/attempts`, { after: seen, limit: 1000 }).catch(() => ({ items: [] }));
      for (const each of page.items) remember(each);
      isMore = Boolean(page.next);
      if (page.items.length) draw();
    }
  });

  function remember(attempt) {
    const rank = attempt.failed ? 3 : attempt.loss ? 2 : attempt.succeeded ? 1 : 0;
    let list = attempts.get(attempt.thread) ?? [];
    list.push({
      position: (seen = attempt.position),
      from: Date.parse(attempt.started_at),
      to: Date.parse(attempt.ended_at),
      rank,
    });
    if (list.length >= KEPT) {
      list = list.flatMap((each, place) =>
        place % 2 ? { ...each, from: list[place - 1].from, rank: Math.max(each.rank, list[place - 1].rank) } : [],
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
      const picture = (thread) =>
        lane(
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
            [lists.length ? `Chunks, ${clock(from)} to ${clock(to)}` : "Chunks", picture, "wide"],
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

function lane(attempts, from, to) {
  const column = (at) => Math.min(WIDTH - 1, Math.floor(((at - from) / Math.max(to - from, 1)) * WIDTH));
  const columns = new Array(WIDTH).fill(-1);
  for (const each of attempts) {
    const [first, end] = [column(each.from), column(each.to)];
    for (let x = first; x <= (end - first > 3 ? end - 2 : end); x++) columns[x] = Math.max(columns[x], each.rank); // wide ones get a gap
  }
  const bars = [];
  columns.forEach((rank, x) => (x && rank === columns[x - 1] ? bars.at(-1).width++ : bars.push({ x, width: 1, rank })));
  const label = `${attempts.length} attempts, ${attempts.filter((each) => each.rank === 3).length} with failures`;
  return h(
    "svg.lane",
    { viewBox: `0 0 ${WIDTH} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    bars.filter((bar) => bar.rank >= 0).map(({ x, width, rank }) => h(`rect.${RANKS[rank]}`, { x, width, height: 1 })),
  );
}
