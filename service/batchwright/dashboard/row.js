// The page of one row's history: what each undoable job changed in it.

import { url } from "./api.js";
import { canAct } from "./connection.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { rowValues } from "./job-changes.js";
import { cursor, loaded, pager } from "./lists.js";
import { banner, card, field, jobLink, pageTitle, table } from "./parts.js";
import { read } from "./resources.js";
import { setState, state } from "./route.js";

const COLUMNS = [
  ["Change", describe, "prose"],
  ["Before", (change) => rowValues(change.before), "prose"],
  ["After", (change) => rowValues(change.after), "prose"],
  ["Code", (change) => h("code", change.fingerprint), "optional"],
];

function describe(change) {
  return [
    jobLink(change.job),
    ` ${change.action} it`,
    h("div.muted", `${moment(change.at)}, for ${change.created_by}`),
  ];
}

export function rowPage() {
  const title = "Row history";
  if (!canAct()) return { title, content: banner("bad", "It takes the operator role to see a row's history.") };
  const row = { table: state().table, key: state().key };
  return { title, content: [pageTitle(title), lookUpForm(row), row.table && row.key && historyCard(row)] };
}

function lookUpForm(row) {
  function onsubmit(event) {
    event.preventDefault();
    setState({ ...Object.fromEntries(new FormData(event.target)), page: null });
  }
  const input = (name) => h("input", { name, required: true, value: row[name] });
  return h(
    "form.card",
    { "data-key": "look up", onsubmit },
    h(
      "div.fields",
      field("Table", input("table")),
      field("Key", input("key"), "With commas between the parts of a composite key"),
    ),
    h("div", h("button.primary", "Look up")),
  );
}

function historyCard(row) {
  const changes = read("row", url("v1/rows/changes", { ...row, limit: 20, after: cursor("page") }));
  const whenEmpty = "No job has a recorded change to this row. Only undoable jobs keep their changes.";
  return card(
    "Changes, the oldest first",
    loaded(changes, ({ items }) => [table(COLUMNS, items, (_, place) => place + 1, whenEmpty), pager("page", changes)]),
  );
}
