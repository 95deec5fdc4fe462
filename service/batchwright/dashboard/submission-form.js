// The parts that the forms for a new job and for a schedule have in common.

import { h } from "./dom.js";
import { loaded } from "./lists.js";
import { banner, banners, field, select } from "./parts.js";
import { setState, state } from "./route.js";
import { readContract, readJobClasses } from "./schema-fields.js";
import { redraw } from "./screen.js";

const NO_CLASSES = "The service has no job classes. Name a file that has some to “batchwright serve”.";

/** Return `draw(classes, contract)` once both are loaded, below any reasons why job code could not be loaded. */
export function withJobClasses(draw) {
  const [contract, classes] = [readContract(), readJobClasses()];
  function loadAgain() {
    classes.invalidate();
    redraw();
  }
  const content = ({ items, problems }) => {
    const reasons = problems.length || items.length ? problems : [NO_CLASSES];
    return [
      banners("bad", reasons),
      reasons.length > 0 &&
        h("div", { "data-key": "again" }, h("button", { onclick: loadAgain }, "Load the code again")),
      items.length > 0 && loaded(contract, (document) => draw(items, document)),
    ];
  };
  return loaded(classes, content, "classes");
}

/** Return the class that the URL names, or the first if it names none. No other class stands in for a missing one. */
export const chosenClass = (classes) => classes.find((each) => each.name === (state().class ?? classes[0].name));

/** Return what is shown in place of a form whose class the service does not have. */
export const missingClass = (classes) => [
  banner("bad", `There is no class ${state().class} to choose here now. Choose another, or mend its code.`),
  h("div.fields", { "data-key": "missing class" }, classField(classes)),
];

export function classField(classes) {
  const onchange = (event) => setState({ class: event.target.value }, { replace: true });
  const names = classes.map((each) => each.name);
  const chosen = state().class ?? names[0];
  return field("Class", select({ name: "class", onchange }, [...new Set([...names, chosen])], chosen));
}

export function parametersSection(draft, fields) {
  if (!fields.length) return h("p.muted", { "data-key": "no parameters" }, "It has no parameters.");
  return h("div.fields", { "data-key": "parameters" }, draft.draw(fields));
}

/** Return a folded section of options, whose heading names those that have been edited. */
export function optionsSection(draft, fields) {
  const edited = fields.filter((each) => draft.isEdited(each)).map((each) => each.title);
  return h(
    "details",
    { "data-key": "options" },
    h("summary", "Options", edited.length > 0 && h("span.muted", ` · ${edited.join(", ")}`)),
    h("div.fields", draft.draw(fields)),
  );
}
