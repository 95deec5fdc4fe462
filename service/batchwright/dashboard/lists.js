// Shows a resource's value, age or error, and the filters and pagers of lists, whose state is in the URL.

import { url } from "./api.js";
import { isLive } from "./connection.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { banner, select } from "./parts.js";
import { setState, state } from "./route.js";

/** Return `draw(value)`, with a note if the value is old, or else why the resource has no value. */
export function loaded(resource, draw, key = "loaded") {
  const hasValue = resource.value !== undefined;
  // An outage is announced once, at the top of the page.
  const problem = resource.error && (isLive() || resource.error.isFinal) ? resource.error.message : null;
  const isOld = hasValue && !resource.isOfOtherAddress && isLive() && (problem || resource.isBehind);
  return h(
    "div.stack.loaded",
    { "data-key": key, "aria-busy": resource.isOfOtherAddress && "true" },
    banner("bad", problem),
    isOld && banner("warn", `This is as it was at ${clock(resource.loadedAt)}. It is being loaded again.`),
    hasValue ? draw(resource.value) : !problem && placeholder(),
  );
}

export const placeholder = () =>
  isLive() ? h("p.empty.loading", "Loading…") : h("p.empty", "This will be loaded once the service answers.");

// A list's page is kept in the URL as the cursors that led to it, with commas between them.
const cursorsOf = (name) => state()[name]?.split(",") ?? [];

export const cursor = (name) => cursorsOf(name).at(-1);

/** Return the buttons that turn the pages of a list. They do nothing while another page is on its way. */
export function pager(name, { value, isOfOtherAddress }, [back, forward] = ["Previous", "Next"]) {
  const cursors = cursorsOf(name);
  if (!cursors.length && !value.next) return null;
  const button = (text, isPossible, target) => {
    const onclick = () => isOfOtherAddress || setState({ [name]: target.join(",") });
    return h("button.small", { type: "button", disabled: !isPossible, onclick }, text);
  };
  return h(
    "div.row",
    { "data-key": "pager" },
    button(back, cursors.length > 0, cursors.slice(0, -1)),
    button(forward, value.next, [...cursors, value.next]),
  );
}

/** Return a drop-down list that sets `name` in the URL, and takes the list `pageName` back to its first page. */
export function filter(name, title, choices, pageName) {
  const chosen = state()[name] ?? "";
  const isListed = choices.some((choice) => [choice].flat()[0] === chosen);
  const onchange = (event) => setState({ [name]: event.target.value, [pageName]: null });
  return select({ "data-key": name, "aria-label": title, onchange }, isListed ? choices : [...choices, chosen], chosen);
}

/** Return a search box that sets `name` in the URL at Enter, or when it is emptied. */
export function searchBox(name, title, placeholder, pageName) {
  const search = (text) => setState({ [name]: text.trim(), [pageName]: null });
  function onsubmit(event) {
    event.preventDefault();
    search(event.target.elements.text.value);
  }
  const oninput = (event) => event.target.value || search("");
  return h(
    "form",
    { "data-key": name, role: "search", onsubmit },
    h("input", { name: "text", type: "search", value: state()[name], placeholder, "aria-label": title, oninput }),
  );
}

/** Return a link to a download for each format. */
export function downloadLinks(title, path, query, formats, onclick) {
  const links = formats.map((format) => {
    const name = format.toUpperCase();
    const href = url(path, { ...query, format });
    return h("a", { href, download: true, "aria-label": `${title} as ${name}`, onclick }, name);
  });
  return h("span.row.downloads", { "data-key": title }, h("span.muted", title), links);
}
