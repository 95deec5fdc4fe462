// The panel that tells who did what to a job, and when.

import { jobPath } from "./api.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { cursor, loaded, pager } from "./lists.js";
import { card, table } from "./parts.js";
import { pagesOf, read } from "./resources.js";
import { setState } from "./route.js";

const PAGE_SIZE = 10;

export const isByUser = (line) => line.actor !== "system";

/** Return the resource whose value has the `lines` of a job's history. Each load reads only what is new. */
export function readHistory(job) {
  async function load(path, { signal, previous = { lines: [], last: 0 }, show }) {
    let history = previous;
    for await (const items of pagesOf(path, previous.last, signal)) {
      // A summary would only cover the chunks since the last load. The charts show those.
      const lines = history.lines.concat(items.filter((line) => line.type !== "summary"));
      history = { lines, last: items.at(-1)?.position ?? history.last };
      show(history);
    }
    return history;
  }
  return read("history", `${jobPath(job.id)}/history`, { version: job.position, load });
}

export function historyCard(job, history) {
  const replay = (line) => setState({ at: line.position });
  const when = (line) =>
    h("button.link", { title: "Show the job as it was then", onclick: () => replay(line) }, moment(line.at));
  const who = (line) => h(isByUser(line) ? "strong" : "span.muted", line.actor);
  const columns = [
    ["When", when, "folds"],
    ["Who", who, "text.optional"],
    ["What", (line) => [h("span.phone", who(line)), line.text], "prose.wider"],
  ];

  function page({ lines }) {
    const before = Number(cursor("history") ?? Infinity);
    const earlier = lines.filter((line) => line.position <= job.position && line.position < before);
    const shown = earlier.slice(-PAGE_SIZE).reverse();
    const next = earlier.length > PAGE_SIZE ? shown.at(-1).position : null;
    return [
      table(columns, shown, (line) => line.position, "Nothing had happened yet."),
      pager("history", { value: { next } }, ["Later", "Earlier"]),
    ];
  }

  return card("History", loaded(history, page));
}
