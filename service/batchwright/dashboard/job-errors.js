// The panel of a job's failures, with one group for each cause.

import { actionButton } from "./actions.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { canRetry, steer } from "./job-controls.js";
import { cursor, loaded, pager } from "./lists.js";
import { card } from "./parts.js";
import { setState } from "./route.js";

export function errorsCard(view) {
  const errors = view.read("errors", "errors", { limit: 20, after: cursor("errors") });
  const isEmpty = errors.value ? !errors.value.items.length : !view.job.failed;
  if (isEmpty && !errors.error && !cursor("errors")) return null;
  return card(
    "Errors",
    loaded(errors, ({ items }) => [items.map((error) => group(view, error)), pager("errors", errors)]),
  );
}

function group(view, error) {
  return h(
    "details",
    { "data-key": error.id ?? `${error.phase} ${error.error_type} ${error.message}` },
    h("summary.wraps", h("strong.toned.bad", `${number(error.count)} × ${error.error_type}`), " ", error.message),
    h(
      "div.stack",
      error.traceback && h("pre", { tabindex: 0 }, error.traceback),
      h("div.row.wide-gaps", error.id == null ? h("small", `In ${error.phase}`) : buttons(view, error)),
    ),
  );
}

function buttons({ job, canSteer, canSeeRequests }, error) {
  const these = error.count === 1 ? "this one" : `these ${number(error.count)}`;
  function list() {
    setState({ cause: error.id, status: null, search: null, page: null });
    document.querySelector("[data-key=Requests]").scrollIntoView({ block: "nearest" });
  }
  const show = () => setState({ request: error.example });
  return [
    canSteer &&
      canRetry(job) &&
      actionButton(`Retry ${these}`, () => steer(job, "retry", { cause: error.id }), "small"),
    canSeeRequests && h("button.link", { "data-key": "list", onclick: list }, `List ${these}`),
    canSeeRequests && error.example && h("button.link", { onclick: show }, `Show request ${error.example}`),
  ];
}
