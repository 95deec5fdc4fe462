// The components that the pages share.

import { h, patch } from "./dom.js";
import { number } from "./format.js";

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
  const words = item.outcome === "Errors" ? "Completed with errors" : item.stopping ? "Stopping" : item.status;
  return h(`span.badge.${toneOf(item)}`, words);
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

/** Return a table of items, or a placeholder while they load. Each column is [heading, cell(item), classes]. */
export function table(columns, items, keyOf, whenEmpty) {
  if (!items) return loading();
  if (!items.length) return h("p.empty", whenEmpty);
  const shown = columns.filter(Boolean);
  const row = (item) => shown.map(([, cell, classes = ""]) => h(`td.${classes}`, [cell(item)]));
  return h(
    "div.scrolls",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          shown.map(([heading, , classes = ""]) => h(`th.${classes}`, { scope: "col" }, heading)),
        ),
      ),
      h(
        "tbody",
        items.map((item) => h("tr", { "data-key": keyOf(item) }, row(item))),
      ),
    ),
  );
}

const pairs = (selector, entries) =>
  h(
    selector,
    entries
      .filter((entry) => entry && entry[1] != null)
      .map(([name, value]) => {
        const parts = [h("dt", name), h("dd", [value])];
        return selector === "dl.figures" ? h("div", parts) : parts;
      }),
  );

export const facts = (entries) => pairs("dl.facts", entries);
export const figures = (entries) => pairs("dl.figures", entries);
export const failures = (count) => h(count ? "span.toned.bad" : "span", number(count));
export const loading = () => h("p.empty.loading", "Loading…");
export const jobLink = (id, text = id) => h("a", { href: `#/jobs/${id}` }, text);
export const banner = (tone, text) =>
  text && h(`p.banner.${tone}`, { "data-key": `${tone} banner`, role: tone === "bad" && "alert" }, text);
export const legend = (...names) =>
  h(
    "small.row",
    names.map((name) => h("span", h(`span.key.${name}`), name)),
  );
export const field = (name, control, hint) =>
  h("label.field", { "data-key": name }, h("span", name), control, hint && h("small", hint));

export function select(attributes, choices, chosen) {
  const option = ([value, text = value]) => h("option", { value, selected: value === chosen }, text);
  return h(
    "select",
    attributes,
    choices.map((choice) => option([choice].flat())),
  );
}

/** Return the buttons that page through a list. `cursors` is the stack of cursors that led to this page. */
export function pager(cursors, next, reload, [back, on] = ["Previous", "Next"]) {
  if (!cursors.length && !next) return null;
  return h(
    "div.row",
    h("button.small", { disabled: !cursors.length, onclick: () => (cursors.pop(), reload()) }, back),
    h("button.small", { disabled: !next, onclick: () => (cursors.push(next), reload()) }, on),
  );
}

let noticeTimer;

export function notify(tone, text) {
  const notice = document.getElementById("notice");
  patch(notice, banner(tone, text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => patch(notice), 8000);
}

/** Wrap `work` as an event handler that prevents the default action and shows any error as a notice. */
export const act = (work) => async (event) => {
  event.preventDefault();
  try {
    await work(event);
  } catch (error) {
    notify("bad", error.message);
  }
};

/** Ask a question in a dialog, and resolve to true if the user presses the button labelled `verb`. */
export function confirmed(question, verb) {
  return new Promise((resolve) => {
    const onclose = () => (resolve(dialog.returnValue === "yes"), dialog.remove());
    const dialog = h(
      "dialog",
      { onclose, "aria-label": question },
      h(
        "div.stack",
        h("p", question),
        h(
          "div.row",
          h("button", { onclick: () => dialog.close() }, "Cancel"),
          h("button.danger", { onclick: () => dialog.close("yes") }, verb),
        ),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}
