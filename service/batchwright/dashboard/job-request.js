// The dialog that shows one request, and corrects and retries it if it has failed.

import { get, send } from "./api.js";
import { dialog } from "./dialogs.js";
import { h } from "./dom.js";
import { keepDraft } from "./draft.js";
import { shortJson, textLike } from "./field-kinds.js";
import { isRecord, moment, plain } from "./format.js";
import { canRetry, steer } from "./job-controls.js";
import { messageOf } from "./job-requests.js";
import { loaded } from "./lists.js";
import { badge, banner, facts, table } from "./parts.js";
import { read } from "./resources.js";
import { closing } from "./route.js";
import { keep } from "./screen.js";

const HISTORY_COLUMNS = [
  ["When", (line) => moment(line.at), "folds"],
  ["What", (line) => (line.type === "ended" ? line.status : line.type)],
  ["By", (line) => line.actor, "optional"],
  ["Message", messageOf, "prose"],
];

export function requestDialog(view, number) {
  const { job } = view;
  const subpath = `requests/${encodeURIComponent(number)}`;
  const request = view.read(`request ${number}`, subpath);
  const history = read(`request ${number} history`, `${view.path}/${subpath}/history`, { version: job.position });
  const draft = keepDraft(`request ${number}`);
  const close = closing("request");

  const details = (value) => [
    facts([
      ["Key", value.key === null ? null : plain(value.key)],
      ["Message", messageOf(value) || null],
      ["Result", value.result === null ? null : h("code", plain(value.result))],
      ["Thread", value.thread],
      value.repeated && ["Repeated", "Its outside effects may have happened more than once."],
    ]),
    value.status === "Failed" && view.canSteer && !job.undone_by
      ? correctionForm(job, `${view.path}/${subpath}`, value, draft, close)
      : h("pre", { tabindex: 0 }, JSON.stringify(value.input, null, 2)),
  ];
  function historyTable({ items }) {
    const lines = items.filter((line) => line.position <= job.position);
    return table(HISTORY_COLUMNS, lines, (line) => `${line.position} ${line.type}`, "It has not run yet.");
  }
  return dialog(
    [`Request ${number}`, request.value && badge(request.value)],
    close,
    banner("bad", draft.problem),
    loaded(request, details),
    request.value && loaded(history, historyTable, "history"),
  );
}

function correctionForm(job, path, request, draft, close) {
  const isEditable = request.key === null;
  const fields = isEditable ? inputFields(request.input) : [];
  // A retry that has been offered stays on offer. If the job is running by then, the user is told that it was refused.
  const offer = keep(`retry of ${request.number}`, () => ({ isMade: false }));
  offer.isMade ||= canRetry(job);

  async function submit({ submitter }) {
    const wantsRetry = submitter?.name === "retry";
    const wasSaved = await saveCells(path, draft.read(fields));
    try {
      if (wantsRetry) await steer(job, "retry", { requests: [request.number] });
    } catch (error) {
      throw wasSaved ? new Error(`The correction was saved, but the request was not retried. ${error.message}`) : error;
    }
    close();
  }

  const retryText = isEditable ? "Save and retry" : "Retry";
  return h(
    "form.stack",
    { "data-key": "correction", onsubmit: draft.onSubmit(submit) },
    isEditable ? h("div.fields", draft.draw(fields)) : h("p.muted", "It comes from the database. Correct it there."),
    h(
      "div.row",
      offer.isMade && h("button.primary", { "data-key": "retry", name: "retry" }, retryText),
      isEditable && h("button", { "data-key": "save" }, "Save"),
      !canRetry(job) && h("small", "It can be retried once the job has completed."),
    ),
  );
}

/** Return a field for each cell of an input. Text stays text, and any other value is edited as JSON. */
function inputFields(input) {
  const cells = isRecord(input) ? Object.entries(input) : [["Input", input]];
  return cells.map(([key, current]) => {
    const field = { name: `cell.${key}`, key, title: key, current };
    if (typeof current !== "string") return { ...field, kind: shortJson, hint: "As JSON", emptied: null };
    return { ...field, kind: textLike(current), emptied: "" };
  });
}

/** Put the edited cells into the input as it is now, since somebody else may have corrected others. */
async function saveCells(path, cells) {
  if (!Object.keys(cells).length) return false;
  const { input } = await get(path);
  const corrected = isRecord(input) ? { ...input, ...cells } : cells.Input;
  if (JSON.stringify(corrected) !== JSON.stringify(input)) await send("PATCH", path, { input: corrected });
  return true;
}
