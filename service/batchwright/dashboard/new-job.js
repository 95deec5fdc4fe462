// The page that submits a job.

import { send, url } from "./api.js";
import { h } from "./dom.js";
import { banner, card, field, select } from "./parts.js";
import { loadOptionSchemas, submissionForm } from "./submission-form.js";

const WORKBOOK = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
const MEDIA_TYPES = {
  tsv: "text/tab-separated-values",
  json: "application/json",
  jsonl: "application/jsonl",
  ndjson: "application/jsonl",
  xlsx: WORKBOOK,
  xls: WORKBOOK,
  ods: WORKBOOK,
  parquet: "application/vnd.apache.parquet",
};
const SUFFIXES = ["csv", "txt", ...Object.keys(MEDIA_TYPES), "gz"].map((suffix) => `.${suffix}`).join(",");
const READ_OPTIONS = ["sheet", "encoding", "header_row", "columns", "delimiter"];

// The service knows gzip by its first bytes, so the media type is that of the file within.
function mediaTypeOf(file) {
  const suffix = file.name.toLowerCase().replace(/\.gz$/, "").split(".").at(-1);
  return MEDIA_TYPES[suffix] ?? "text/csv";
}

export async function newJobPage(page) {
  // The idempotency key keeps a second click from submitting a second job.
  const idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let classes, optionSchemas, chosen, problem, isSending;

  async function onsubmit(event) {
    event.preventDefault();
    const { file, sql, column, "option.scheduled_at": start } = event.target.elements;
    try {
      const submission = submissionForm(chosen, optionSchemas).read(event.target);
      if (sql?.value)
        submission.query = column.value
          ? { sql: sql.value, key: column.value.split(",").map((name) => name.trim()) }
          : { sql: sql.value, snapshot: true };
      if (start.value) submission.scheduled_at = new Date(start.value).toISOString();
      [problem, isSending] = [null, true];
      draw();
      const upload = file?.files[0];
      const headers = {
        "Idempotency-Key": idempotencyKey,
        "Content-Type": upload ? mediaTypeOf(upload) : "application/json",
      };
      const options = Object.fromEntries(READ_OPTIONS.map((name) => [name, event.target.elements[name]?.value]));
      const path = upload ? url("v1/uploads", { submission: JSON.stringify(submission), ...options }) : "v1/jobs";
      location.hash = `#/jobs/${(await send("POST", path, upload ?? submission, headers)).id}`;
    } catch (error) {
      [problem, isSending] = [error.message, false];
      draw();
    }
  }

  function records() {
    const columns = chosen.input?.properties && `Columns: ${Object.keys(chosen.input.properties).join(", ")}`;
    return card(
      "Records",
      h(
        "p.muted",
        chosen.has_start
          ? "It finds its own records. A file or a query takes their place."
          : "It needs a file or a query.",
      ),
      h(
        "div.columns",
        h(
          "div.stack",
          field(
            "File",
            h("input", { name: "file", type: "file", accept: SUFFIXES }),
            columns || "CSV, TSV, JSON, JSON Lines, xlsx or Parquet, also as .gz",
          ),
          h(
            "div.fields",
            field("Sheet", h("input", { name: "sheet" }), "For a workbook with several"),
            field("Header row", h("input", { name: "header_row", type: "number", min: 1 }), "Counted from 1"),
            field("Columns", h("input", { name: "columns", placeholder: "id,name" }), "If there is no header"),
            field("Delimiter", h("input", { name: "delimiter" }), "One character, or “tab”"),
            field("Encoding", h("input", { name: "encoding" }), "Such as cp1250"),
          ),
        ),
        h(
          "div.stack",
          field("Query", h("textarea", { name: "sql", rows: 2, placeholder: "SELECT …" })),
          field("Key", h("input", { name: "column" }), "Without one, rows are stored as they are at the start"),
        ),
      ),
    );
  }

  function draw() {
    const form = submissionForm(chosen, optionSchemas);
    const onchange = (event) => ((chosen = classes.find((cls) => cls.name === event.target.value)), draw());
    page.show(
      "New job",
      h("h1", "New job"),
      h(
        "form.stack",
        { onsubmit },
        card(
          "Job",
          h(
            "div.fields",
            field(
              "Class",
              select(
                { onchange },
                classes.map((cls) => cls.name),
                chosen.name,
              ),
            ),
            field(
              "Not before",
              h("input", { name: "option.scheduled_at", type: "datetime-local" }),
              `In ${Intl.DateTimeFormat().resolvedOptions().timeZone}. Empty is now`,
            ),
          ),
          h("p.muted.wraps", chosen.description || chosen.kind),
        ),
        card("Parameters", form.parameters),
        chosen.kind !== "Queueable" && records(),
        h("section.card", { "data-key": "options" }, form.options),
        banner("bad", problem),
        h(
          "div",
          { "data-key": "submit" },
          h("button.primary", { disabled: isSending }, isSending ? "Submitting…" : "Submit"),
        ),
      ),
    );
  }

  try {
    if (!page.canAct) throw new Error("A viewer cannot submit jobs.");
    [{ items: classes }, optionSchemas] = await Promise.all([
      page.get("v1/job-classes"),
      loadOptionSchemas(page.get),
    ]);
    chosen = classes[0];
    if (!chosen) throw new Error("The service has no job classes. Name a file that has some to “batchwright serve”.");
    draw();
  } catch (error) {
    page.show("New job", banner("bad", error.message));
  }
}
