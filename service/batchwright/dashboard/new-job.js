// The page that submits a job.

import { keepIdempotencyHeader, notify, throwAndRenewKey } from "./actions.js";
import { send } from "./api.js";
import { canAct } from "./connection.js";
import { h } from "./dom.js";
import { keepDraft } from "./draft.js";
import { keepFile } from "./new-job-file.js";
import { queryOf, recordsCard } from "./new-job-records.js";
import { banner, card, jobLink, pageTitle } from "./parts.js";
import { openJob } from "./route.js";
import { optionFields, parameterFields } from "./schema-fields.js";
import {
  chosenClass,
  classField,
  missingClass,
  optionsSection,
  parametersSection,
  withJobClasses,
} from "./submission-form.js";

// These decide whether and when anything is written, so they are never folded away.
const MAIN_OPTIONS = ["scheduled_at", "dry_run", "undoable"];

export function newJobPage() {
  const title = "New job";
  if (!canAct()) return { title, content: banner("bad", "A viewer cannot submit jobs.") };
  const entered = { draft: keepDraft("job"), file: keepFile(), headers: keepIdempotencyHeader() };
  return {
    title,
    content: [pageTitle(title), withJobClasses((classes, contract) => form(classes, contract, entered))],
  };
}

function form(classes, contract, { draft, file, headers }) {
  const jobClass = chosenClass(classes);
  if (!jobClass) return missingClass(classes);
  const parameters = parameterFields(jobClass);
  const options = optionFields(contract, jobClass.kind, { defaults: jobClass.options });
  const isMain = (field) => MAIN_OPTIONS.includes(field.key);
  const [mainOptions, otherOptions] = [options.filter(isMain), options.filter((field) => !isMain(field))];
  const takesRecords = jobClass.kind !== "Queueable";

  async function submit({ target }) {
    const submission = { job: jobClass.name, params: draft.read(parameters), ...draft.read(options) };
    const answer =
      takesRecords && file.chosen
        ? file.upload("v1/uploads", { submission: JSON.stringify(submission), ...file.options() }, { headers })
        : send("POST", "v1/jobs", { ...submission, ...(takesRecords && queryOf(draft)) }, { headers });
    const job = await answer.catch((error) => throwAndRenewKey(error, headers));
    if (target.isConnected) openJob(job.id);
    else notify("busy", [jobLink(job.id), " was submitted."]);
  }

  return h(
    "form.stack",
    { "data-key": "form", onsubmit: draft.onSubmit(submit) },
    card(
      "Job",
      h("div.fields", classField(classes), draft.draw(mainOptions)),
      h("p.muted.wraps", jobClass.description || `It is a ${jobClass.kind}.`),
    ),
    card("Parameters", parametersSection(draft, parameters)),
    takesRecords && recordsCard(jobClass, draft, file),
    h("section.card", { "data-key": "options" }, optionsSection(draft, otherOptions)),
    banner("bad", draft.problem),
    h("div", { "data-key": "submit" }, h("button.primary", "Submit")),
  );
}
