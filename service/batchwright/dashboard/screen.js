// The drawing loop. A page is a function of the URL and of what it has loaded, and is called again at every change.

import { showDialog } from "./dialogs.js";
import { patch } from "./dom.js";

const main = document.getElementById("main");
const kept = new Map();
const askedFor = new Set();
let view;
let scope;
let scopesEntered = 0;
let isDrawDue = false;

/** Set the function that returns the `title`, the `content` and any `dialog` to show. */
export function setView(newView) {
  view = newView;
}

/** Draw soon. Several calls in a row cause one drawing. */
export function redraw() {
  if (isDrawDue) return;
  isDrawDue = true;
  queueMicrotask(draw);
}

/**
 * Return the value that is kept under a name, and `create` it the first time. It lasts for as long as every drawing
 * asks for it. Then it is dropped, and its `close` is called if it has one.
 */
export function keep(name, create) {
  askedFor.add(name);
  if (!kept.has(name)) kept.set(name, create());
  return kept.get(name);
}

/** Say which page is being drawn. If it is another than last time, it starts with nothing of the one before. */
export function enterScope(name) {
  if (name === scope) return;
  scope = name;
  scopesEntered++;
  dropUnused();
  main.replaceChildren();
  for (const dialog of document.querySelectorAll("body > dialog")) dialog.close();
  showDialog(null);
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

/** Return a function that tells whether the user has stayed on the present page. Ask it after waiting for an answer. */
export function watchPage() {
  const entered = scopesEntered;
  return () => entered === scopesEntered;
}

function draw() {
  isDrawDue = false;
  askedFor.clear();
  const { title, content, dialog } = view();
  dropUnused();
  document.title = `${title} · Batchwright`;
  patch(main, content);
  showDialog(dialog);
}

function dropUnused() {
  for (const [name, value] of kept) {
    if (askedFor.has(name)) continue;
    kept.delete(name);
    value.close?.();
  }
}
