// Where a new job's records come from: a query, or a file whose first records are shown as they will be read.

import { url } from "./api.js";
import { h } from "./dom.js";
import { longText, text } from "./field-kinds.js";
import { count, isRecord, plain } from "./format.js";
import { loaded } from "./lists.js";
import { SUFFIXES } from "./new-job-file.js";
import { banners, card, field, table } from "./parts.js";
import { read } from "./resources.js";

const QUERY_FIELDS = [
  { name: "query.sql", key: "sql", title: "Query", kind: longText, placeholder: "SELECT …" },
  {
    name: "query.key",
    key: "key",
    title: "Key",
    kind: text,
    hint: "Without one, rows are stored as they are at the start",
  },
];

/** Return the part of a submission that has the query, if one was entered. */
export function queryOf(draft) {
  const { sql, key } = draft.read(QUERY_FIELDS);
  if (!sql) return {};
  return { query: key ? { sql, key: key.split(",").map((name) => name.trim()) } : { sql, snapshot: true } };
}

export function recordsCard(jobClass, draft, file) {
  if (file.chosen) return card("Records", chosenFile(jobClass, file));
  const onchange = (event) => file.choose(event.target.files[0]);
  const hint = jobClass.input?.properties
    ? `Columns: ${Object.keys(jobClass.input.properties).join(", ")}`
    : "CSV, TSV, JSON, JSON Lines, xlsx or Parquet, also as .gz";
  const need = jobClass.has_start
    ? "It finds its own records. A file or a query takes their place."
    : "It needs a file or a query.";
  return card(
    "Records",
    h("p.muted", need),
    h(
      "div.columns",
      { "data-key": "sources" },
      field("File", h("input", { name: "file", type: "file", accept: SUFFIXES, onchange }), hint),
      h("div.stack", draft.draw(QUERY_FIELDS)),
    ),
  );
}

function chosenFile(jobClass, file) {
  const button = (title, onclick) => h("button.small", { type: "button", onclick }, title);
  // Whoever presses Enter here wants to see how the file is read now, and the browser would submit the job.
  function onkeydown(event) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    file.optionsChanged();
  }
  const onchange = () => file.optionsChanged();
  return [
    h(
      "div.row",
      { "data-key": "file" },
      h("strong.wraps", file.chosen.name),
      button("Remove the file", () => file.choose(null)),
      !file.previewOptions && button("Show its first records", () => file.askForPreview()),
    ),
    h("div.fields.short", { "data-key": "reading", onchange, onkeydown }, file.drawOptions()),
    file.previewOptions && preview(jobClass, file),
  ];
}

function preview(jobClass, file) {
  const address = url("v1/uploads/preview", { job: jobClass.name, ...file.previewOptions });
  const load = (path, { signal }) => file.upload(path, {}, { signal });
  return loaded(read(`preview ${file.choices}`, address, { version: "fixed", load, isLasting: true }), previewTable);
}

function previewTable({ count: total, warnings, records }) {
  const names = [...new Set(records.flatMap(({ input }) => (isRecord(input) ? Object.keys(input) : [])))];
  // Text is shown in quotes, since whether 007 stays text is what a preview is for.
  const cell = (value) => (value === undefined ? "" : h("code.verbatim", JSON.stringify(value)));
  const columns = [
    ["Row", (record) => plain(record.row)],
    records.some((record) => record.error) && ["Would fail", (record) => h("span.toned.bad", record.error), "prose"],
    ...names.map((name) => [name, ({ input }) => cell(isRecord(input) ? input[name] : undefined), "text"]),
    records.some(({ input }) => !isRecord(input)) && ["Input", ({ input }) => !isRecord(input) && cell(input), "text"],
  ];
  const shown = total > records.length ? `Here are the first ${records.length}, as` : "This is how";
  return [
    banners("warn", warnings),
    h("p.muted", `It has ${count(total, "record")}. ${shown} the job will get them.`),
    table(columns, records, (_, place) => place + 1, "It has no records."),
  ];
}
