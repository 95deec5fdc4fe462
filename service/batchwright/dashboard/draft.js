// What a user has entered in a form. Only that is sent, and it outlasts any redrawing of the form's fields.
//
// A field is described by an object with these properties:
//   name      the control's name, which is unique on the page
//   key       its name in what is sent
//   kind      how it is drawn and read, from field-kinds.js
//   current   the value that it has in the service, and shows until the user edits it
//   initial   what it shows if it has no such value
//   emptied   what is sent if the user empties it; without this, nothing is, and a current value cannot be emptied
//   title, hint, placeholder, required, and further `attributes` for the control

import { act, notify } from "./actions.js";
import { plain } from "./format.js";
import { keep, redraw } from "./screen.js";

/** Return the draft of a form. It is dropped once the form is no longer drawn. */
export const keepDraft = (name) => keep(`draft ${name}`, () => new Draft());

/** A value that cannot be sent as it was entered. */
class InvalidField extends Error {
  constructor(field, problem) {
    super(`${field.title} ${problem}`);
    this.fieldName = field.name;
  }
}

class Draft {
  problem = null;
  #entries = new Map();
  #seen = new Map(); // Each edited field's current value, as JSON, when the user last knew it.
  #namesByKey = new Map(); // These are the fields that were last sent, which a refusal may name.
  #invalidName = null;

  isEdited(field) {
    return this.#entries.has(field.name);
  }

  clear() {
    this.#entries.clear();
    redraw();
  }

  draw(fields) {
    return fields.map((field) => {
      const shown = field.current ?? field.initial;
      const entry = this.isEdited(field) ? this.#entries.get(field.name) : field.kind.toEntry(shown);
      const attributes = {
        name: field.name,
        required: field.required,
        "aria-invalid": field.name === this.#invalidName && "true",
        ...field.attributes,
      };
      return field.kind.draw(field, attributes, entry, (newEntry) => this.#enter(field, newEntry));
    });
  }

  /** Return, by key, the values of those fields that the user has edited. */
  read(fields) {
    const edited = fields.filter((field) => this.isEdited(field));
    for (const field of edited) this.#namesByKey.set(field.key, field.name);
    const entries = edited.map((field) => [field.key, this.#checkedValueOf(field)]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }

  /** Return the handler of the form's submit. A failure becomes the `problem`, and points at its field. */
  onSubmit(work) {
    const submit = (event) => {
      this.problem = this.#invalidName = null;
      this.#namesByKey.clear();
      redraw();
      return work(event);
    };
    return act(submit, (error, control) => this.#report(error, control));
  }

  #enter(field, entry) {
    if (!this.isEdited(field)) this.#seen.set(field.name, JSON.stringify(field.current));
    this.#entries.set(field.name, entry);
    if (field.name === this.#invalidName) this.#invalidName = null;
    redraw();
  }

  /** An edited field no longer follows the service, so the user is told once of a change that it would replace. */
  #checkedValueOf(field) {
    const value = this.#valueOf(field);
    if (value === undefined && field.current != null) throw new InvalidField(field, "cannot be empty. Enter a value.");
    const [seen, now] = [this.#seen.get(field.name), JSON.stringify(field.current)];
    this.#seen.set(field.name, now);
    if (now === seen || now === JSON.stringify(value)) return value;
    const change = `has been changed to ${plain(field.current) || "nothing"} since you began to edit it.`;
    throw new InvalidField(field, `${change} Save again to replace that.`);
  }

  #valueOf(field) {
    const entry = this.#entries.get(field.name);
    if (entry === "") return field.emptied;
    try {
      return field.kind.toValue(entry) ?? (field.kind.takesNull ? null : field.emptied);
    } catch (error) {
      throw new InvalidField(field, error.message);
    }
  }

  #report(error, control) {
    if (!control.isConnected) return notify("bad", error.message);
    this.problem = error.message;
    this.#invalidName = error.fieldName ?? (error.status === 422 ? this.#namedIn(error.message) : null);
    const invalid = this.#invalidName && control.elements?.namedItem(this.#invalidName);
    if (invalid) {
      unfold(invalid);
      invalid.focus();
    }
    redraw();
  }

  /** Return the name of the first field that a refusal mentions, among those that were sent. */
  #namedIn(message) {
    const key = message.split(/\W+/).find((word) => this.#namesByKey.has(word));
    return this.#namesByKey.get(key);
  }
}

/** Open a folded section that has an invalid field. A browser cannot point at a hidden one, and would say nothing. */
export function unfoldInvalidFields() {
  addEventListener("invalid", (event) => unfold(event.target), { capture: true });
}

function unfold(control) {
  const section = control.closest("details");
  if (section) section.open = true;
}
