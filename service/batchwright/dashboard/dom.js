// Builds and updates DOM elements. Nothing here parses HTML, so users' text cannot inject markup.

const SVG = new Set(["svg", "rect", "title"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onclose"];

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
    if (HANDLERS.includes(name)) element[name] = value;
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
    const here = parent.childNodes[place] ?? null;
    const old = key ? keyed.get(key) : here?.dataset?.key ? null : here;
    if (old?.nodeName !== fresh.nodeName) return old ? old.replaceWith(fresh) : parent.insertBefore(fresh, here);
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
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.type === "range") old.value = fresh.getAttribute("value");
  for (const name of HANDLERS) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
}
