// The file of records that is chosen for a new job, and the options that say how to read it.

import { send, url } from "./api.js";
import { keepDraft } from "./draft.js";
import { integer, text } from "./field-kinds.js";
import { keep, redraw } from "./screen.js";

const WORKBOOK = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
const MEDIA_TYPES = new Map([
  ["csv", "text/csv"],
  ["txt", "text/csv"],
  ["tsv", "text/tab-separated-values"],
  ["json", "application/json"],
  ["jsonl", "application/jsonl"],
  ["ndjson", "application/jsonl"],
  ["xlsx", WORKBOOK],
  ["xls", WORKBOOK],
  ["ods", WORKBOOK],
  ["parquet", "application/vnd.apache.parquet"],
]);
const READ_OPTIONS = [
  { key: "sheet", title: "Sheet", kind: text, hint: "For a workbook with several" },
  { key: "header_row", title: "Header row", kind: integer, hint: "Counted from 1", attributes: { min: 1 } },
  { key: "columns", title: "Columns", kind: text, hint: "If there is no header", placeholder: "id,name" },
  { key: "delimiter", title: "Delimiter", kind: text, hint: "One character, or “tab”" },
  { key: "encoding", title: "Encoding", kind: text, hint: "Such as cp1250" },
].map((field) => ({ ...field, name: `file.${field.key}` }));

// A preview uploads the whole file, so that of a larger one waits until the user asks for it.
const PREVIEW_UNASKED_BYTES = 20 * 2 ** 20;

export const SUFFIXES = [...MEDIA_TYPES.keys(), "gz"].map((suffix) => `.${suffix}`).join(",");

export function keepFile() {
  const draft = keepDraft("file");
  return keep("file", () => new RecordFile(draft));
}

class RecordFile {
  chosen = null;
  choices = 0; // This tells one chosen file from the next, which may have the same name.
  previewOptions = null; // These are the options of the preview, or null while there is none.
  #draft;

  constructor(draft) {
    this.#draft = draft;
  }

  /** Take a file, or null for none. The options of the one before would not suit it. */
  choose(file) {
    this.chosen = file;
    this.choices++;
    this.#draft.clear();
    this.optionsChanged();
  }

  optionsChanged() {
    this.previewOptions = this.chosen?.size <= PREVIEW_UNASKED_BYTES ? this.options() : null;
    redraw();
  }

  askForPreview() {
    this.previewOptions = this.options();
    redraw();
  }

  options() {
    return this.#draft.read(READ_OPTIONS);
  }

  drawOptions() {
    return this.#draft.draw(READ_OPTIONS);
  }

  async upload(path, query, { headers, signal }) {
    await this.#checkUnchanged();
    // The service knows gzip by its first bytes, so the media type is that of the file within.
    const suffix = this.chosen.name.toLowerCase().replace(/\.gz$/, "").split(".").at(-1);
    const mediaType = MEDIA_TYPES.get(suffix) ?? "text/csv";
    return send("POST", url(path, query), this.chosen, { signal, headers: { ...headers, "Content-Type": mediaType } });
  }

  /** A browser will not read a file that was saved after it was chosen, and the upload would look like an outage. */
  async #checkUnchanged() {
    const { chosen } = this;
    try {
      await chosen.slice(0, 1).arrayBuffer();
    } catch {
      throw new Error(`${chosen.name} has changed or moved since you chose it. Remove the file, and choose it again.`);
    }
  }
}
