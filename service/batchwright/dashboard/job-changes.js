// The panel of the rows that a job changed, or that a dry run would have.

import { url } from "./api.js";
import { canAct } from "./connection.js";
import { h } from "./dom.js";
import { actionCounts, duration, number, plain } from "./format.js";
import { cursor, downloadLinks, filter, loaded, pager, searchBox } from "./lists.js";
import { card, facts, table, userValue } from "./parts.js";
import { state } from "./route.js";

export function changesCard(view) {
  const { job } = view;
  const written = job.dry_run?.rows ?? job.written;
  if (!job.dry_run && !Object.keys(written).length) return null;
  const title = job.dry_run ? "What would change" : "Changes";
  const totals = facts(job.dry_run ? dryRunTotals(job.dry_run) : writtenTotals(job));
  if (whyNoRows(view)) return card(title, totals, h("p.muted", whyNoRows(view)));

  const query = { table: state().table, key: state().key };
  const changes = view.read("changes", "changes", { ...query, limit: 10, after: cursor("changes") });
  const tools = h(
    "div.row",
    searchBox("key", "Find a row by its key", "Key", "changes"),
    filter("table", "Table", [["", "Any table"], ...Object.keys(written)], "changes"),
  );
  const whenEmpty = query.table || query.key ? "No change matches." : "There are no changes.";
  return card(
    [title, tools],
    totals,
    loaded(changes, ({ items }) => [
      changesTable(items, whenEmpty),
      h(
        "div.row.spread",
        pager("changes", changes) ?? h("span"),
        downloadLinks("Changes", `${view.path}/changes`, query, ["csv", "jsonl"]),
      ),
    ]),
  );
}

function whyNoRows({ job, asOf }) {
  if (!job.dry_run && !job.options.undoable) return "Only a job with the option undoable keeps its rows' values.";
  if (!canAct() && (job.undoes || !job.dry_run)) return "It takes the operator role to see the rows.";
  return asOf ? "The rows are listed only for the present." : null;
}

const writtenTotals = (job) => [
  ...Object.entries(job.written).map(([name, counts]) => [h("code", name), actionCounts(counts)]),
  ...Object.entries(job.written_by_triggers).map(([name, rows]) => [
    h("code", name),
    `${number(rows)} by triggers, which an undo does not take back`,
  ]),
];

function dryRunTotals({ rows, emails, jobs, estimate }) {
  const inAll = (name) => (estimate ? `; in the whole job, about ${actionCounts(estimate.rows[name])}` : "");
  return [
    ...Object.entries(rows).map(([name, counts]) => [h("code", name), actionCounts(counts) + inAll(name)]),
    emails > 0 && ["Emails", number(emails)],
    jobs > 0 && ["Jobs", number(jobs)],
    estimate && [
      "The whole job",
      `${number(estimate.requests)} requests in about ${duration(estimate.seconds)}, ` +
        `${number(estimate.failed)} failing`,
    ],
  ];
}

export const rowValues = (row) =>
  Object.entries(row ?? {}).map(([name, value]) => h("div", h("span.muted", `${name} `), userValue(value)));

export function changesTable(changes, whenEmpty) {
  const columns = [
    ["Row", (change) => [rowLink(change), h("div.muted", change.action)], "prose"],
    ["Before", (change) => rowValues(change.before), "prose"],
    ["After", (change) => rowValues(change.after), "prose"],
  ];
  return table(columns, changes, (_, place) => place + 1, whenEmpty);
}

function rowLink({ table, key }) {
  const parts = Object.entries(key).map(([name, value]) => `${name}=${plain(value)}`);
  const text = `${table} ${parts.join(", ")}`;
  if (!canAct() || !parts.length) return text;
  const href = url("#/rows", { table, key: Object.values(key).map(keyText).join(",") });
  return h("a", { href, title: "Show this row's history" }, text);
}

/** Return a part of a key as the service writes it, which is as Python does. */
function keyText(value) {
  if (typeof value !== "boolean") return plain(value);
  return value ? "True" : "False";
}
