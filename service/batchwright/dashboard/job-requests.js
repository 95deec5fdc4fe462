// The panel that lists and searches a job's requests, and the dialog that shows, corrects and retries one of them.

import { parse, send, url } from "./api.js";
import { h, patch } from "./dom.js";
import { isRecord, moment, number, plain } from "./format.js";
import { steer } from "./job-controls.js";
import { badge, banner, card, facts, field, loading, pager, select, table } from "./parts.js";

const messageOf = (item) => [item.error_type, item.message].filter(Boolean).join(": ");
const summarize = (input) => (isRecord(input) ? Object.values(input).map(plain).join(" · ") : plain(input));

export function requestsPanel(shared) {
  const { path, get, asOf, reload } = shared;
  const filters = {};
  const cursors = [];
  const open = (number) => requestDialog({ ...shared, reload: () => ((loadedQueryKey = null), reload()) }, number);
  let page, loadedQueryKey;

  function applyFilters(changes) {
    Object.assign(filters, changes);
    cursors.length = 0;
    loadedQueryKey = null;
    reload();
  }

  function search(event) {
    event.preventDefault();
    const text = event.target.elements.text.value.trim();
    if (/^#\d+$/.test(text)) open(text.slice(1));
    else applyFilters({ search: text });
  }

  return {
    open,

    async load() {
      const query = { ...filters, limit: 15, after: cursors.at(-1), as_of: asOf() };
      const queryKey = JSON.stringify(query);
      // A search is too slow to repeat at every change of the job.
      if (filters.search && queryKey === loadedQueryKey) return;
      loadedQueryKey = null;
      page = await get(`${path}/requests`, query);
      while (!page.items.length && page.next && asOf() === query.as_of) {
        if (filters.search !== query.search || filters.status !== query.status) return;
        shared.draw();
        page = await get(`${path}/requests`, { ...query, after: page.next });
      }
      loadedQueryKey = queryKey;
    },

    draw(job) {
      const download = (format) =>
        h(
          "a",
          { href: url(`${path}/requests`, { ...filters, format, as_of: asOf() }), download: true },
          format.toUpperCase(),
        );
      const statuses = [["", "Any status"], "Pending", "Running", "Succeeded", "Failed", "Skipped"];
      const nothing = !job.requests
        ? `It has no requests yet.${job.records_read ? ` ${number(job.records_read)} records have been read.` : ""}`
        : page?.next
          ? `Searching… None up to request ${number(Number(page.next))}.`
          : "No request matches.";
      return card(
        [
          "Requests",
          h(
            "form.row",
            { onsubmit: search, role: "search" },
            h("input", {
              name: "text",
              type: "search",
              placeholder: "Search, or #number",
              "aria-label": "Search requests",
              oninput: (event) => event.target.value || applyFilters({ search: "" }),
            }),
            select(
              { "aria-label": "Request status", onchange: (event) => applyFilters({ status: event.target.value }) },
              statuses,
              filters.status,
            ),
            h("span.muted", "Download ", download("csv"), " · ", download("jsonl")),
          ),
        ],
        table(
          [
            [
              "#",
              (each) =>
                h(
                  "button.link",
                  { onclick: () => open(each.number), "aria-label": `Request ${each.number}` },
                  each.number,
                ),
            ],
            ["Status", badge],
            ["Input", (each) => [summarize(each.input), h("small.phone", messageOf(each))], "text"],
            ["Message", messageOf, "text.optional"],
            ["Attempts", (each) => each.attempts, "number.optional"],
            ["Ended", (each) => moment(each.ended_at), "optional"],
          ],
          page?.items,
          (each) => each.number,
          nothing,
        ),
        pager(cursors, page?.next, reload),
      );
    },
  };
}

async function requestDialog(shared, number) {
  const path = `${shared.path}/requests/${number}`;
  const dialog = h("dialog", { onclose: () => dialog.remove(), "aria-label": `Request ${number}` });
  let request, history, problem;

  async function retry(event) {
    event.preventDefault();
    try {
      const input = request.key === null ? edited(request.input, event.target) : request.input;
      if (JSON.stringify(input) !== JSON.stringify(request.input)) request = await send("PATCH", path, { input });
      if (shared.job().status === "Completed")
        shared.changed(await steer(`${shared.path}/retry`, { requests: [request.number] }));
      shared.reload();
      dialog.close();
    } catch (error) {
      problem = error.message;
      draw();
    }
  }

  function correction() {
    const canRetry = shared.job().status === "Completed";
    return h(
      "form.stack",
      { onsubmit: retry, "data-key": "correction" },
      request.key === null ? editor(request.input) : h("p.muted", "It comes from the database. Correct it there."),
      (canRetry || request.key === null) &&
        h(
          "div.row",
          h("button.primary", !canRetry ? "Save" : request.key === null ? "Save and retry" : "Retry"),
          !canRetry && h("small", "It can be retried once the job has completed."),
        ),
    );
  }

  function draw() {
    const canCorrect = request?.status === "Failed" && shared.canAct();
    patch(
      dialog,
      h(
        "div.stack",
        h(
          "div.row.spread",
          { "data-key": "title" },
          h("div.row", h("h2", `Request ${number}`), request && badge(request)),
          h("button.small", { onclick: () => dialog.close() }, "Close"),
        ),
        banner("bad", problem),
        request
          ? [
              facts([
                ["Key", request.key && plain(request.key)],
                ["Message", messageOf(request) || null],
                ["Thread", request.thread],
                request.repeated && ["Repeated", "Its outside effects may have happened more than once."],
              ]),
              canCorrect ? correction() : h("pre", { tabindex: 0 }, JSON.stringify(request.input, null, 2)),
              table(
                [
                  ["When", (line) => moment(line.at), "folds"],
                  ["What", (line) => (line.type === "ended" ? line.status : line.type)],
                  ["By", (line) => line.actor, "optional"],
                  ["Message", messageOf, "prose"],
                ],
                history,
                (line) => `${line.position} ${line.type}`,
                "It has not run yet.",
              ),
            ]
          : !problem && loading(),
      ),
    );
  }

  shared.signal.addEventListener("abort", () => dialog.close());
  document.body.append(dialog);
  draw();
  dialog.showModal();
  try {
    [request, { items: history }] = await Promise.all([
      shared.get(path, { as_of: shared.asOf() }),
      shared.get(`${path}/history`),
    ]);
    history = history.filter((line) => line.position <= (shared.asOf() ?? Infinity));
  } catch (error) {
    problem = error.message;
  }
  draw();
}

const cellsOf = (input) => (isRecord(input) ? Object.entries(input) : [["Input", input]]);

function editor(input) {
  const control = (value, place, text = typeof value === "string" ? value : JSON.stringify(value)) =>
    /[\r\n]/.test(text)
      ? h("textarea", { name: `cell${place}` }, text)
      : h("input", { name: `cell${place}`, value: text });
  return h(
    "div.fields",
    cellsOf(input).map(([name, value], place) =>
      field(name, control(value, place), typeof value !== "string" && "As JSON"),
    ),
  );
}

/** Return the input as edited in the form. Text stays text, and an untouched field keeps its exact value. */
function edited(input, form) {
  const cells = cellsOf(input).map(([name, value], place) => {
    const control = form.elements[`cell${place}`];
    if (control.value === control.defaultValue.replace(/\r\n?/g, "\n")) return [name, value];
    try {
      return [name, typeof value === "string" ? control.value : parse(control.value)];
    } catch {
      throw new Error(`${name} is not valid JSON. Text needs quotes.`);
    }
  });
  return isRecord(input) ? Object.fromEntries(cells) : cells[0][1];
}
