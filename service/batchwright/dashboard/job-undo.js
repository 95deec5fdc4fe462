// The dialog that takes a job back. It shows a dry run of the undo, and then submits the same undo for real.

import { jobPath, send, url } from "./api.js";
import { dialog } from "./dialogs.js";
import { h } from "./dom.js";
import { keepDraft } from "./draft.js";
import { actionCounts, count, number } from "./format.js";
import { changesTable } from "./job-changes.js";
import { loaded } from "./lists.js";
import { badge, banner, banners, facts, jobLink } from "./parts.js";
import { read } from "./resources.js";
import { closing, openJob, setState } from "./route.js";

export const canUndo = (job) => Boolean(job.outcome && job.options.undoable && !job.dry_run && !job.undone_by);

const submitUndo = (job, options) => send("POST", `${jobPath(job.id)}/undo`, options);

/** Submit a dry run of the job's undo, and open the dialog on it. */
export async function previewUndo(job, { overwrite = false, replace = false } = {}) {
  const preview = await submitUndo(job, { dry_run: true, overwrite });
  setState({ undo: preview.id }, { replace });
}

export function undoDialog(job, previewId) {
  const draft = keepDraft("undo");
  const close = closing("undo");

  function content(preview) {
    if (preview.undoes !== job.id || !preview.dry_run)
      return banner("bad", `${preview.id} is no preview of this undo.`);
    const overwrite = Boolean(preview.params.overwrite);
    async function undo() {
      const { id } = await submitUndo(job, { overwrite });
      close();
      openJob(id);
    }
    const button = (text, work, classes, disabled) =>
      h(`button.${classes}`, { "data-key": text, disabled, onclick: draft.onSubmit(work) }, text);
    const previewOther = () => previewUndo(job, { overwrite: !overwrite, replace: true });
    return [
      h(
        "p",
        "This is a preview, from the dry run ",
        jobLink(preview.id),
        ". Nothing has been changed. ",
        badge(preview),
      ),
      overwrite && banner("warn", "Rows that were edited since are taken back too, and those edits are lost.", "edits"),
      banners("warn", preview.warnings),
      preview.outcome ? findings(preview) : h("p.empty.loading", preview.waiting_for?.detail ?? "Trying it out…"),
      h(
        "div.stack.footer",
        { "data-key": "footer" },
        banner("bad", draft.problem),
        h(
          "div.row",
          h("button", { onclick: close }, "Cancel"),
          overwrite && button("Preview without overwriting", previewOther, ""),
          !overwrite && preview.failed > 0 && button("Preview with overwriting", previewOther, ""),
          button(`Undo ${job.id}`, undo, "danger", !preview.outcome),
        ),
      ),
    ];
  }

  return dialog(`Undo ${job.job}`, close, loaded(read(`undo ${previewId}`, jobPath(previewId)), content));
}

function findings(preview) {
  const readList = (name, limit) =>
    read(`${preview.id} ${name}`, url(`${jobPath(preview.id)}/${name}`, { limit }), { version: preview.position });
  const total = preview.dry_run.estimate?.requests ?? preview.requests;
  const describe = (error) => `${count(error.count, "row")} would be left alone. ${error.error_type}: ${error.message}`;
  return [
    preview.outcome === "Incomplete" && banner("bad", `The preview did not finish. ${preview.extended_status ?? ""}`),
    facts([
      [
        "Rows tried",
        total > preview.requests ? `the first ${number(preview.requests)} of ${number(total)}` : number(total),
      ],
      ...Object.entries(preview.dry_run.rows).map(([name, counts]) => [h("code", name), actionCounts(counts)]),
      preview.skipped > 0 && ["Skipped", number(preview.skipped)],
    ]),
    preview.failed > 0 && loaded(readList("errors", 5), ({ items }) => banners("warn", items.map(describe)), "errors"),
    loaded(readList("changes", 5), ({ items }) => changesTable(items, "No row would change."), "changes"),
  ];
}
