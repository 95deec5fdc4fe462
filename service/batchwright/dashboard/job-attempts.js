// Loads a job's ended attempts for its charts, and keeps a bounded outline of them however long the job runs.

import { jobPath } from "./api.js";
import { pagesOf, read } from "./resources.js";

const MOST_SPANS = 2000;

/** What a span shows. Where attempts share a span or a chart's column, the later of these wins. */
export const RANKS = ["skipped", "succeeded", "lost"];

/** Return the resource whose value has the outline of `all` attempts, and one for each thread in `byThread`. */
export function readAttempts(job) {
  async function load(path, { signal, previous, show }) {
    const attempts = previous ?? { all: new Outline(), byThread: new Map(), last: 0 };
    for await (const items of pagesOf(path, attempts.last, signal)) {
      signal.throwIfAborted(); // The load that took this one's place adds to the same outlines.
      for (const attempt of items) {
        if (!attempts.byThread.has(attempt.thread)) attempts.byThread.set(attempt.thread, new Outline());
        attempts.byThread.get(attempt.thread).add(attempt);
        attempts.all.add(attempt);
        attempts.last = attempt.position;
      }
      show(attempts);
    }
    return attempts;
  }
  return read("attempts", `${jobPath(job.id)}/attempts`, { version: job.position, load });
}

/** Attempts as spans of time. Whenever there are too many spans, each two neighbours become one. */
class Outline {
  spans = [];
  #attemptsInSpan = 1;

  add(attempt) {
    const span = spanOf(attempt);
    if (this.spans.at(-1)?.attempts < this.#attemptsInSpan) {
      this.spans.push(merged(this.spans.pop(), span));
      return;
    }
    if (this.spans.length === MOST_SPANS) {
      const { spans } = this;
      this.spans = spans.flatMap((each, place) => (place % 2 ? merged(spans[place - 1], each) : []));
      this.#attemptsInSpan *= 2;
    }
    this.spans.push(span);
  }
}

function spanOf(attempt) {
  const outcome = attempt.succeeded ? "succeeded" : "skipped";
  return {
    attempts: 1,
    position: attempt.position,
    from: Date.parse(attempt.started_at),
    to: Date.parse(attempt.ended_at),
    rank: RANKS.indexOf(attempt.loss ? "lost" : outcome),
    failedShare: attempt.failed / (attempt.succeeded + attempt.failed + attempt.skipped || 1),
    chunkSize: attempt.chunk_size ?? 0,
  };
}

const merged = (earlier, later) => ({
  ...later,
  ...worse(earlier, later),
  attempts: earlier.attempts + later.attempts,
  from: Math.min(earlier.from, later.from),
  chunkSize: Math.max(earlier.chunkSize, later.chunkSize),
});

export const worse = (a, b) => ({
  rank: Math.max(a.rank, b.rank),
  failedShare: Math.max(a.failedShare, b.failedShare),
});
