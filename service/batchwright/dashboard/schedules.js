// The page that lists, creates and deletes schedules.

import { listen, paced, send } from "./api.js";
import { h } from "./dom.js";
import { moment, number } from "./format.js";
import { act, banner, card, confirmed, field, jobLink, select, table } from "./parts.js";
import { loadOptionSchemas, submissionForm } from "./submission-form.js";

const MISSED = [
  ["latest", "Run the latest"],
  ["skip", "Skip them"],
  ["all", "Run them all"],
];

export function schedulesPage(page) {
  let schedules, classes, optionSchemas, chosen, problem;

  const reload = paced(async () => {
    try {
      schedules = (await page.get("v1/schedules")).items;
      if (page.canAct) optionSchemas ??= await loadOptionSchemas(page.get);
      classes ??= page.canAct
        ? (await page.get("v1/job-classes")).items.filter((cls) => cls.has_start || cls.kind === "Queueable")
        : [];
      [chosen, problem] = [chosen ?? classes[0], null];
    } catch (error) {
      problem = error.message;
    }
    draw();
  }, 500);

  const remove = ({ name }) =>
    act(async () => {
      if (await confirmed(`Delete the schedule “${name}”? Its jobs go on.`, "Delete it"))
        await send("DELETE", `v1/schedules/${encodeURIComponent(name)}`).then(reload);
    });

  const create = act(async ({ target: form }) => {
    const fields = Object.fromEntries(
      ["name", "cron", "timezone", "missed"].map((name) => [name, form.elements[name].value]),
    );
    await send("POST", "v1/schedules", {
      ...fields,
      overlap: form.elements.overlap.checked,
      submission: submissionForm(chosen, optionSchemas).read(form),
    });
    form.reset();
    reload();
  });

  function newScheduleForm() {
    const form = submissionForm(chosen, optionSchemas);
    const onchange = (event) => ((chosen = classes.find((cls) => cls.name === event.target.value)), draw());
    return card(
      "New schedule",
      h(
        "form.stack",
        { onsubmit: create },
        h(
          "div.fields",
          { "data-key": "when" },
          field("Name", h("input", { name: "name", required: true })),
          field(
            "Cron",
            h("input", { name: "cron", required: true, placeholder: "30 2 * * *" }),
            "Five fields, or Salesforce's form",
          ),
          field(
            "Time zone",
            h("input", { name: "timezone", required: true, value: Intl.DateTimeFormat().resolvedOptions().timeZone }),
          ),
          field(
            "Class",
            select(
              { onchange },
              classes.map((cls) => cls.name),
              chosen.name,
            ),
          ),
          field("Missed times", select({ name: "missed" }, MISSED)),
          field("Overlap", h("input", { name: "overlap", type: "checkbox" }), "Even while its last job is unfinished"),
        ),
        form.parameters,
        form.options,
        h("div", { "data-key": "create" }, h("button.primary", "Create")),
      ),
    );
  }

  function draw() {
    const nextRuns = (each) => [
      each.next_runs.slice(0, 3).map((at) => h("div", moment(at, each.timezone))),
      h("small", each.timezone),
    ];
    page.show(
      "Schedules",
      banner("bad", problem),
      card(
        "Schedules",
        table(
          [
            ["Name", (each) => [h("strong", each.name), h("div", h("code", each.cron))], "text"],
            ["Class", (each) => each.job, "text.optional"],
            ["Next runs", nextRuns, "folds"],
            ["Fired", (each) => number(each.fired), "number.optional"],
            ["Skipped", (each) => number(each.skipped), "number.optional"],
            ["Last job", (each) => (each.last_job ? jobLink(each.last_job) : "–"), "optional"],
            page.canAct && [
              "",
              (each) =>
                h("button.small.danger", { onclick: remove(each), "aria-label": `Delete ${each.name}` }, "Delete"),
              "number",
            ],
          ],
          schedules,
          (each) => each.name,
          "There are no schedules.",
        ),
      ),
      chosen && newScheduleForm(),
    );
  }

  listen("v1/changes", "message", page.signal, () => void reload());
  reload();
}
