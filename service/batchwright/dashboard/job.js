// The page of one job, as it is now or as it was at the ledger position `at` in the URL.

import { jobPath, url } from "./api.js";
import { canAct, isLive } from "./connection.js";
import { h } from "./dom.js";
import { readAttempts } from "./job-attempts.js";
import { changesCard } from "./job-changes.js";
import { controls } from "./job-controls.js";
import { errorsCard } from "./job-errors.js";
import { historyCard, readHistory } from "./job-history.js";
import { optionsDialog } from "./job-options.js";
import { overTimeCard } from "./job-over-time.js";
import { notices, progressCard } from "./job-progress.js";
import { requestDialog } from "./job-request.js";
import { requestsCard } from "./job-requests.js";
import { setUpCard, usageCard } from "./job-set-up.js";
import { slider } from "./job-slider.js";
import { threadsCard } from "./job-threads.js";
import { undoDialog } from "./job-undo.js";
import { loaded } from "./lists.js";
import { badge, pageTitle } from "./parts.js";
import { read } from "./resources.js";
import { state } from "./route.js";

export function jobPage(id) {
  const present = read("job", jobPath(id));
  if (!present.value) return { title: id, content: [loaded(present), h("a", { href: "#/" }, "Back to the overview")] };
  const live = present.value;
  const { at } = state();
  const past = at && read("past", url(jobPath(live.id), { as_of: at }), { version: "fixed", isLasting: true });
  const view = viewOf(live, past);
  const [history, attempts] = [readHistory(live), readAttempts(live)];
  const { job } = view;
  const lines = history.value?.lines ?? [];
  // The present stays in sight, dimmed, while the past is replayed. It goes if the past cannot be had.
  const hasNoPast = past && !past.value && (past.error || !isLive());
  const isReplaying = past && (!past.value || past.isOfOtherAddress);
  const content = loaded(present, () => [
    pageTitle(
      job.job,
      [h("span.muted", job.id), !hasNoPast && badge(job), job.options.dry_run && h("span.badge.idle", "Dry run")],
      // In the past, the buttons are hidden but keep their room, so that the slider below them stays where it is.
      canAct() && !live.erased && h(`div.row.${past ? "hidden" : ""}`, controls(live)),
    ),
    slider(view.asOf, lines, attempts.value?.all.spans ?? []),
    hasNoPast
      ? loaded(past)
      : h("div.stack", { "data-key": "details", "aria-busy": isReplaying && "true" }, details(view, history, attempts)),
  ]);
  return { title: `${job.id} ${job.job}`, content, dialog: openDialog(view) };
}

/** Return what the page's panels need to know about the job that they show. */
function viewOf(live, past) {
  const job = past?.value ?? live;
  const asOf = past?.value?.position;
  const isLasting = asOf !== undefined;
  const path = jobPath(job.id);
  return {
    job,
    path,
    asOf,
    canSteer: canAct() && !past && !live.erased,
    // An undo's requests are another job's changes, which viewers may not see.
    canSeeRequests: canAct() || !job.undoes,
    /** Read one of the job's lists as of the same position, and again whenever the job has changed. */
    read: (name, subpath, query, load) =>
      read(name, url(`${path}/${subpath}`, { ...query, as_of: asOf }), { version: job.position, load, isLasting }),
  };
}

const details = (view, history, attempts) => [
  notices(view),
  progressCard(view.job),
  errorsCard(view),
  changesCard(view),
  view.canSeeRequests && requestsCard(view),
  threadsCard(view, attempts),
  overTimeCard(view.job, history.value?.lines ?? [], attempts.value?.all.spans ?? []),
  historyCard(view.job, history),
  h("div.columns", { "data-key": "about" }, setUpCard(view.job), usageCard(view.job)),
];

function openDialog(view) {
  const { request, options, undo } = state();
  if (request && view.canSeeRequests) return requestDialog(view, request);
  if (options && view.canSteer) return optionsDialog(view.job);
  if (undo && view.canSteer) return undoDialog(view.job, undo);
  return null;
}
