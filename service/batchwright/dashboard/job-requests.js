// The panel that lists and searches a job's requests, and offers them and their results as files.

import { act } from "./actions.js";
import { FILE_TIMEOUT_MS, get, url } from "./api.js";
import { h } from "./dom.js";
import { isRecord, moment, number, plain } from "./format.js";
import { cursor, downloadLinks, filter, loaded, pager, searchBox } from "./lists.js";
import { badge, card, table } from "./parts.js";
import { setState, state } from "./route.js";

const STATUSES = [["", "Any status"], "Pending", "Running", "Succeeded", "Failed", "Skipped"];
const KEYS_ONLY =
  "This job stores only its rows' keys. A search finds keys, messages and error types, but not the rows' other values.";
// Up to this size the page fetches the results itself, so that it can say why if they are refused.
const MOST_RESULTS_FETCHED = 1_000_000;

export const messageOf = (item) => [item.error_type, item.message].filter(Boolean).join(": ");
const summarize = (input) => (isRecord(input) ? Object.values(input).map(plain).join(" · ") : plain(input));

function openButton(request) {
  const onclick = () => setState({ request: request.number });
  return h("button.link", { onclick, "aria-label": `Request ${request.number}` }, request.number);
}

const COLUMNS = [
  ["#", openButton],
  ["Status", (request) => badge(request)],
  ["Input", (request) => [summarize(request.input), h("small.phone", messageOf(request))], "text"],
  ["Message", messageOf, "text.optional"],
  ["Attempts", (request) => request.attempts, "number.optional"],
  ["Ended", (request) => moment(request.ended_at), "number.optional"],
];

export function requestsCard(view) {
  const { job, path, asOf } = view;
  const { status, search, cause } = state();
  const query = { status, search, cause, limit: 15, after: cursor("page") };
  const requests = view.read("requests", "requests", query, (_, progress) =>
    loadFirstMatches(`${path}/requests`, { ...query, as_of: asOf }, progress),
  );
  const anyCause = () => setState({ cause: null, page: null });
  const tools = h(
    "div.row",
    cause &&
      h("button.small", { "data-key": "cause", title: "List every cause", onclick: anyCause }, "One cause only ×"),
    searchBox("search", "Search requests", job.keyed ? "Key, error or #number" : "Search, or #number", "page"),
    filter("status", "Request status", STATUSES, "page"),
  );
  const downloads = h(
    "div.row.wide-gaps",
    downloadLinks("This list", `${path}/requests`, { status, search, cause, as_of: asOf }, ["csv", "jsonl"]),
    !asOf && resultLinks(view),
  );
  return card(
    ["Requests", tools],
    job.keyed && search && h("p.muted", { "data-key": "keys only" }, KEYS_ONLY),
    loaded(requests, (page) => [
      table(COLUMNS, page.items, (request) => request.number, whenEmpty(job, page)),
      h("div.row.spread", pager("page", requests) ?? h("span"), job.requests > 0 && downloads),
    ]),
  );
}

/** Return the first page that has any matches. A search gives up after so many requests, and leaves a cursor. */
async function loadFirstMatches(path, query, { signal, previous, show }) {
  let page = await get(url(path, query), { signal });
  while (!page.items.length && page.next) {
    if (!previous) show(page);
    page = await get(url(path, { ...query, after: page.next }), { signal });
  }
  return page;
}

function whenEmpty(job, page) {
  if (page.next) return `Searching… None up to request ${number(Number(page.next))}.`;
  if (job.requests) return "No request matches.";
  return `It has no requests yet.${job.records_read ? ` ${number(job.records_read)} records have been read.` : ""}`;
}

function resultLinks({ job, path }) {
  if (job.options.avoid_requests || job.undoes || job.erased) return null;
  async function download({ currentTarget: link }) {
    const file = await get(link.href, { timeoutMs: FILE_TIMEOUT_MS, decode: (response) => response.blob() });
    const href = URL.createObjectURL(file);
    h("a", { href, download: `${job.id}-results.${new URL(link.href).searchParams.get("format")}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  const onclick = job.requests <= MOST_RESULTS_FETCHED && act(download);
  return downloadLinks("Results", `${path}/results`, {}, ["csv", "xlsx", "jsonl", "parquet"], onclick);
}
