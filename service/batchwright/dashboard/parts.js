// The components that the pages share.

import { h } from "./dom.js";
import { number, plain } from "./format.js";

const TONES = {
  Success: "good",
  Errors: "warn",
  Incomplete: "bad",
  Failed: "bad",
  Queued: "busy",
  Preparing: "busy",
  Processing: "busy",
  Running: "busy",
  Succeeded: "busy",
};

export const toneOf = (item) => TONES[item.outcome ?? item.status] ?? "idle";

export function badge(item) {
  const status = item.stopping ? "Stopping" : item.status;
  return h(`span.badge.${toneOf(item)}`, item.outcome === "Errors" ? "Completed with errors" : status);
}

export function progress(item, size = "") {
  const share = (count) => (item.requests ? (100 * count) / item.requests : 0);
  const now = Math.floor(100 - share(item.pending));
  const parts = ["succeeded", "failed", "skipped"].filter((part) => item[part]);
  return h(
    `div.bar.${toneOf(item)}.${size}`,
    { role: "progressbar", "aria-label": "Requests done", "aria-valuenow": item.requests ? now : 0 },
    parts.map((part) => h(`span.${part}`, { style: { width: `${share(item[part])}%` } })),
  );
}

/** Return a titled section. `title` is a heading, or an array of a heading and the controls to show beside it. */
export function card(title, ...content) {
  const [heading, ...tools] = [title].flat();
  return h(
    "section.card",
    { "data-key": heading, "aria-label": heading },
    h("div.row.spread", h("h2", heading), tools),
    content,
  );
}

/** Return a page's heading, with what goes beside it on the left, and its buttons on the right. */
export const pageTitle = (heading, beside, buttons) =>
  h("div.row.spread.title", { "data-key": "title" }, h("div.row", h("h1", heading), beside), h("div.row", buttons));

/** Return the [name, value] entries that have a value, each as a term and its description. */
const terms = (entries) =>
  entries.filter((entry) => entry && entry[1] != null).map(([name, value]) => [h("dt", name), h("dd", [value])]);

export const facts = (entries) => h("dl.facts", terms(entries));

export function figures(entries) {
  const cells = terms(entries).map((term) => h("div", term));
  return h("dl.figures", cells);
}

export function banner(tone, content, key = tone) {
  if (!content) return null;
  return h(`p.banner.${tone}`, { "data-key": `${key} banner`, role: tone === "bad" && "alert" }, content);
}

export const banners = (tone, texts) => [...new Set(texts)].map((text) => banner(tone, text, text));

export function legend(...names) {
  const keys = names.map((name) => h("span", h(`span.key.${name}`), name));
  return h("small.row", keys);
}

/** Show a user's value with its white space. Text is in quotes if it is empty, or its ends could not be seen. */
export function userValue(value) {
  if (value === null) return h("em.muted", "null");
  const needsQuotes = typeof value === "string" && /^$|^["\s]|\s$/.test(value);
  return h("span.verbatim", needsQuotes ? JSON.stringify(value) : plain(value));
}

export const failures = (count) => h(count ? "span.toned.bad" : "span", number(count));
export const jobLink = (id, text = id) => h("a", { href: `#/jobs/${id}` }, text);
export const scheduleLink = (name) => h("a", { href: `#/schedules/${encodeURIComponent(name)}` }, name);

/** Return a control with its label and hint. The control's name must be the only one of its kind on the page. */
export function field(title, control, hint) {
  control.id = `field-${encodeURIComponent(control.name)}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div.field",
    { "data-key": control.name },
    h("label", { for: control.id }, title),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

/** Return a drop-down list. Each choice is a value, or an array of a value and its text. */
export function select(attributes, choices, chosen) {
  const option = ([value, text = value]) => h("option", { value, selected: value === chosen }, text);
  const options = choices.map((choice) => option([choice].flat()));
  return h("select", attributes, options);
}

/** Return a table. Each column is [heading, cell(item, place), classes], and `keyOf` tells the rows apart. */
export function table(columns, items, keyOf, whenEmpty) {
  if (!items.length) return h("p.empty", whenEmpty);
  const shown = columns.filter(Boolean);
  const headings = shown.map(([heading, , classes = ""]) => h(`th.${classes}`, { scope: "col" }, heading));
  const cells = (item, place) => shown.map(([, cell, classes = ""]) => h(`td.${classes}`, [cell(item, place)]));
  const rows = items.map((item, place) => h("tr", { "data-key": keyOf(item, place) }, cells(item, place)));
  return h("div.scrolls", h("table", h("thead", h("tr", headings)), h("tbody", rows)));
}
