// The dialog that changes a job's options. It sends only those that were edited, and the others stay live.

import { jobPath, send } from "./api.js";
import { dialog, saveFooter } from "./dialogs.js";
import { h } from "./dom.js";
import { keepDraft } from "./draft.js";
import { loaded } from "./lists.js";
import { closing } from "./route.js";
import { optionFields, readContract } from "./schema-fields.js";

export function optionsDialog(job) {
  const draft = keepDraft("options");
  const close = closing("options");

  function form(contract) {
    // If the job begins while the dialog is open, an edited field stays, so that its change is refused and not lost.
    const isOffered = (field) => field.isChangeable || !job.started_at || draft.isEdited(field);
    const fields = optionFields(contract, job.kind, { current: job.options }).filter(isOffered);
    async function save() {
      const changes = draft.read(fields);
      if (Object.keys(changes).length) await send("PATCH", jobPath(job.id), changes);
      close();
    }
    return h(
      "form.stack",
      { "data-key": "form", onsubmit: draft.onSubmit(save) },
      h("div.fields", draft.draw(fields)),
      saveFooter(draft.problem, close),
    );
  }

  return dialog(`Options of ${job.id}`, close, loaded(readContract(), form));
}
