// Builds and updates DOM elements. Nothing here parses HTML, so users' text cannot inject markup.

const SVG = new Set(["svg", "rect", "title"]);
const HANDLERS = [
  "onclick",
  "oninput",
  "onchange",
  "onkeydown",
  "onpaste",
  "onsubmit",
  "onclose",
  "onpointerdown",
  "onpointerup",
  "onpointercancel",
];
// The user opens details, and a running action disables its control. A redrawing leaves both as they are.
const NOT_REDRAWN = new Set(["open", "aria-disabled"]);

/**
 * Create an element, as in h("a.button.primary", {href: "#/"}, "text", child, [children]). Children and attributes that
 * are null or false are left out.
 */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const { style = {}, ...attributes } = content[0]?.constructor === Object ? content.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  Object.assign(element.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value || null;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(content));
  return element;
}

function nodes(content) {
  const shown = content.flat(Infinity).filter((each) => each !== false && each != null && each !== "");
  return shown.map((each) => (each instanceof Node ? each : document.createTextNode(String(each))));
}

/**
 * Update the children of `parent` in place to match `content`, so that focus, typed text and open details survive.
 * Children are matched by their data-key, or else by position.
 */
export function patch(parent, ...content) {
  const wanted = nodes(content);
  const keyed = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const keys = new Set(wanted.map((node) => node.dataset?.key));
  for (const [key, child] of keyed) if (key && !keys.has(key)) child.remove();
  wanted.forEach((fresh, place) => {
    const key = fresh.dataset?.key;
    // A child without a key that is no longer wanted goes, so that a keyed one need not be moved past it.
    while (key && parent.childNodes[place] && !parent.childNodes[place].dataset?.key && keyed.has(key)) {
      parent.childNodes[place].remove();
    }
    const here = parent.childNodes[place] ?? null;
    const unkeyedHere = here?.dataset?.key ? null : here;
    const old = key ? keyed.get(key) : unkeyedHere;
    if (old?.nodeName !== fresh.nodeName) {
      if (old === here) here?.remove();
      else old?.remove();
      parent.insertBefore(fresh, parent.childNodes[place] ?? null);
      return;
    }
    if (old !== here) moveKeepingFocus(parent, old, here);
    if (fresh.nodeType !== Node.TEXT_NODE) update(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function moveKeepingFocus(parent, child, before) {
  const focused = document.activeElement;
  parent.insertBefore(child, before);
  if (child.contains(focused)) focused.focus();
}

function update(old, fresh) {
  const [drawnBefore, drawnNow] = [drawnValue(old), drawnValue(fresh)];
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (NOT_REDRAWN.has(name) || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
  // Once a control has been used, it no longer follows its attributes, so a new value has to be set on it.
  const property = old.type === "checkbox" ? "checked" : "value";
  const isChanged = drawnNow !== drawnBefore || old.type === "range";
  if (isChanged && old[property] !== drawnNow) old[property] = drawnNow;
}

/** Return the value that a control was drawn with, or undefined for any other element. */
function drawnValue(element) {
  if (element instanceof HTMLSelectElement) return element.querySelector("option[selected]")?.value ?? "";
  return element.type === "checkbox" ? element.defaultChecked : element.defaultValue;
}
