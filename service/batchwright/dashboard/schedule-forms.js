// The form that creates a schedule, and the dialog that edits one.

import { notify } from "./actions.js";
import { schedulePath, send } from "./api.js";
import { dialog, saveFooter } from "./dialogs.js";
import { h } from "./dom.js";
import { keepDraft } from "./draft.js";
import { checkbox, choice, text, timeZone } from "./field-kinds.js";
import { localZone } from "./format.js";
import { banner, card, scheduleLink } from "./parts.js";
import { closing } from "./route.js";
import { optionFields, parameterFields } from "./schema-fields.js";
import {
  chosenClass,
  classField,
  missingClass,
  optionsSection,
  parametersSection,
  withJobClasses,
} from "./submission-form.js";

export const MISSED = [
  ["latest", "Run the latest"],
  ["skip", "Skip them"],
  ["all", "Run them all"],
];

const NAME = { name: "schedule.name", key: "name", title: "Name", kind: text, required: true };
const CRON_HINT = "Five fields, a word such as @daily, or Salesforce's form";
const TIMING = [
  { key: "cron", title: "Cron", kind: text, required: true, placeholder: "30 2 * * *", hint: CRON_HINT },
  { key: "timezone", title: "Time zone", kind: timeZone, required: true },
  { key: "missed", title: "Missed times", kind: choice(MISSED) },
  { key: "overlap", title: "Overlap", kind: checkbox, hint: "Run even while its last job is unfinished" },
];

const timingFields = (schedule) =>
  TIMING.map((field) => ({ ...field, name: `schedule.${field.key}`, current: schedule[field.key] }));

// A schedule's jobs start at its own times.
const scheduleOptions = (contract, jobKind, values) =>
  optionFields(contract, jobKind, values).filter((field) => field.key !== "scheduled_at");

export function newScheduleCard() {
  const draft = keepDraft("new schedule");

  function form(allClasses, contract) {
    const classes = allClasses.filter((each) => each.has_start || each.kind === "Queueable");
    if (!classes.length) return h("p.empty", "No job class finds its own records, so none can be scheduled here.");
    const jobClass = chosenClass(classes);
    if (!jobClass) return missingClass(classes);
    // The zone that the form shows is sent even if it was not touched, since the service's own may be another.
    const shown = { timezone: localZone(), missed: "latest" };
    const timing = [NAME, ...timingFields(shown)];
    const parameters = parameterFields(jobClass);
    const options = scheduleOptions(contract, jobClass.kind, { defaults: jobClass.options });
    async function create() {
      const submission = { job: jobClass.name, params: draft.read(parameters), ...draft.read(options) };
      const { name } = await send("POST", "v1/schedules", { ...shown, ...draft.read(timing), submission });
      draft.clear();
      notify("busy", ["The schedule ", scheduleLink(name), " was created."]);
    }
    return h(
      "form.stack",
      { "data-key": "form", onsubmit: draft.onSubmit(create) },
      h("div.fields", draft.draw(timing), classField(classes)),
      parametersSection(draft, parameters),
      optionsSection(draft, options),
      banner("bad", draft.problem),
      h("div", { "data-key": "create" }, h("button.primary", "Create")),
    );
  }

  return card("New schedule", withJobClasses(form));
}

export function editScheduleDialog(schedule) {
  const draft = keepDraft("schedule");
  const close = closing("edit");

  function form(classes, contract) {
    const jobClass = classes.find((each) => each.name === schedule.job);
    const timing = timingFields(schedule);
    const parameters = jobClass ? parameterFields(jobClass, schedule.params) : [];
    const options = scheduleOptions(contract, jobClass?.kind, { current: schedule.options });
    async function save() {
      const parts = Object.entries({ params: draft.read(parameters), options: draft.read(options) });
      const edited = parts.filter(([, values]) => Object.keys(values).length);
      const changes = { ...draft.read(timing), ...Object.fromEntries(edited) };
      if (Object.keys(changes).length) await send("PATCH", schedulePath(schedule.name), changes);
      close();
    }
    return h(
      "form.stack",
      { "data-key": "form", onsubmit: draft.onSubmit(save) },
      h("div.fields", draft.draw(timing)),
      jobClass ? parametersSection(draft, parameters) : banner("warn", `The service has no class ${schedule.job} now.`),
      optionsSection(draft, options),
      saveFooter(draft.problem, close),
    );
  }

  return dialog(`Edit ${schedule.name}`, close, withJobClasses(form));
}
