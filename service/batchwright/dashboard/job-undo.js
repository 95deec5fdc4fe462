// The dialog that takes a job back. It shows a dry run of the undo, and then submits the same undo for real.

import { openSubmitted } from "./actions.js";
import { jobPath, send, url } from "./api.js";
import { dialog } from "./dialogs.js";
import { h } from "./dom.js";
import { keepDraft } from "./draft.js";
import { actionCounts, count, moment, number } from "./format.js";
import { changesTable } from "./job-changes.js";
import { loaded } from "./lists.js";
import { badge, banner, banners, facts, jobLink } from "./parts.js";
import { read } from "./resources.js";
import { closing, keepOpening, setState } from "./route.js";
import { watchPage } from "./screen.js";

const PREVIEW_GOOD_MS = 10 * 60_000;

// Only the preview that this tab has just made can be confirmed. One from a link or a reload may be days old.
let latestPreview = null;

export const canUndo = (job) => Boolean(job.outcome && job.options.undoable && !job.dry_run && !job.undone_by);

const submitUndo = (job, options) => send("POST", `${jobPath(job.id)}/undo`, options);

/** Submit a dry run of the job's undo, and open the dialog on it if that `isWanted` still. */
export async function previewUndo(job, { overwrite = false, replace = false, isWanted = watchPage() } = {}) {
  const preview = await submitUndo(job, { dry_run: true, overwrite });
  if (!isWanted()) return;
  latestPreview = { id: preview.id, run: job.run, endedAt: null };
  setState({ undo: preview.id }, { replace });
}

/** Return why an undo might now do something else than this ended preview shows, or null. */
function whyOutOfDate(job, preview) {
  if (preview.outcome === "Incomplete") return `The preview did not finish. ${preview.extended_status ?? ""}`;
  const isOwn = latestPreview?.id === preview.id;
  if (isOwn && latestPreview.run !== job.run) return `${job.id} has run again since this preview.`;
  if (isOwn && Date.now() - (latestPreview.endedAt ??= Date.now()) < PREVIEW_GOOD_MS) return null;
  return `This preview is from ${moment(preview.created_at)}, and rows may have changed since.`;
}

export function undoDialog(job, previewId) {
  const draft = keepDraft("undo");
  const close = closing("undo");
  const opening = keepOpening("undo");

  function content(preview) {
    if (preview.undoes !== job.id || !preview.dry_run)
      return banner("bad", `${preview.id} is no preview of this undo.`);
    if (job.undone_by) return banner("idle", [`${job.id} is undone by `, jobLink(job.undone_by), "."]);
    if (!job.outcome) return banner("warn", `${job.id} has been set going again. It can be undone once it has ended.`);
    const overwrite = Boolean(preview.params.overwrite);
    async function undo() {
      const submitted = await submitUndo(job, { overwrite });
      close();
      return submitted;
    }
    const button = (text, work, classes, disabled) =>
      h(`button.${classes}`, { "data-key": text, disabled, onclick: draft.onSubmit(work) }, text);
    const outOfDate = preview.outcome && whyOutOfDate(job, preview);
    const isWanted = () => opening.isOpen;
    const previewAgain = () => previewUndo(job, { overwrite, replace: true, isWanted });
    const previewOther = () => previewUndo(job, { overwrite: !overwrite, replace: true, isWanted });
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
        banner("warn", outOfDate),
        banner("bad", draft.problem),
        h(
          "div.row",
          h("button", { onclick: close }, "Cancel"),
          overwrite && button("Preview without overwriting", previewOther, ""),
          !overwrite && preview.failed > 0 && button("Preview with overwriting", previewOther, ""),
          outOfDate && button("Preview again", previewAgain, "primary"),
          button(`Undo ${job.id}`, () => openSubmitted(undo()), "danger", !preview.outcome || Boolean(outOfDate)),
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
