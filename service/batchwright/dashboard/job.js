// The page of one job, with a slider that shows the job as it was at an earlier position.

import { listen, paced } from "./api.js";
import { h } from "./dom.js";
import { clock, duration, label, moment, number, percent, plain } from "./format.js";
import { controls, steer } from "./job-controls.js";
import { dryRunPanel } from "./job-dry-run.js";
import { requestsPanel } from "./job-requests.js";
import { threadsPanel } from "./job-threads.js";
import {
  act,
  badge,
  banner,
  card,
  facts,
  failures,
  figures,
  jobLink,
  loading,
  progress,
  table,
  toneOf,
} from "./parts.js";

export function jobPage(page, id) {
  const { get } = page;
  const path = `v1/jobs/${encodeURIComponent(id)}`;
  let live, past, pastEvent, errors, limits, problem;
  let asOf = null; // The slider's ledger position, or null for the present.
  let detailsAsOf = null; // The position at which the errors, threads and requests were loaded.
  let stream = new AbortController();

  const shared = {
    path,
    get,
    signal: page.signal,
    asOf: () => asOf,
    job: () => live,
    canAct: () => page.canAct && asOf === null && !live.erased,
    draw,
    reload: paced(loadDetails),
    changed: (job) => ((live = job), draw(), watch()),
  };
  const [dryRun, threads, requests] = [dryRunPanel(shared), threadsPanel(shared), requestsPanel(shared)];
  const reloadSoon = paced(() => asOf === null && shared.reload(), 1000);

  async function loadDetails() {
    const query = { as_of: asOf };
    try {
      if (query.as_of !== null) {
        past = await get(path, query);
        [pastEvent] = (await get("v1/events", { job: id, after: past.position - 1, limit: 1 })).items;
        draw();
      }
      if (query.as_of !== asOf) return; // The slider has moved meanwhile.
      [{ items: errors }] = await Promise.all([
        get(`${path}/errors`, query),
        dryRun.load(),
        threads.load(),
        requests.load(),
      ]);
      [problem, detailsAsOf] = [null, query.as_of];
    } catch (error) {
      problem = error.message;
    }
    draw();
  }

  /**
   * Keep the job up to date. Its own stream closes when it ends, so after that the job is fetched again at every change
   * in the ledger, in case somebody retries it.
   */
  function watch() {
    stream.abort();
    const signal = AbortSignal.any([page.signal, (stream = new AbortController()).signal]);
    const show = (job) => job.position > live.position && ((live = job), draw(), reloadSoon());
    reloadSoon();
    if (!live.outcome)
      return listen(`${path}/stream`, "job", signal, (job) => void (show(job), job.outcome && watch()));
    listen(
      "v1/changes",
      "message",
      signal,
      paced(
        () =>
          get(path).then(
            (job) => show(job) && !job.outcome && watch(),
            (error) => error.code === "pruned" && (([live, problem] = [null, error.message]), stream.abort(), draw()),
          ),
        500,
      ),
    );
  }

  function slide(position) {
    asOf = position === null || position >= live.position ? null : position;
    if (asOf === null) past = null;
    draw();
    shared.reload();
  }

  function slider() {
    const where =
      asOf === null
        ? "Now"
        : past && pastEvent && detailsAsOf === asOf
          ? `${moment(pastEvent.at)} · position ${past.position}`
          : "Replaying…";
    const oninput = (event) => slide(Number(event.target.value));
    return h(
      `section.card.${asOf === null ? "" : "past"}`,
      { "data-key": "slider" },
      h(
        "div.row",
        h("h2", "History"),
        h("input", {
          type: "range",
          min: live.first_position,
          max: live.position,
          value: asOf ?? live.position,
          "aria-label": "Position in the job's history",
          "aria-valuetext": where,
          oninput,
        }),
        h("span.muted", where),
        asOf !== null && h("button.small", { onclick: () => slide(null) }, "Back to now"),
      ),
    );
  }

  function draw() {
    if (!live)
      return page.show(
        id,
        banner("bad", problem) || loading(),
        problem && h("a", { href: "#/" }, "Back to the overview"),
      );
    const job = (asOf !== null && past) || live;
    const retryType =
      shared.canAct() &&
      job.status === "Completed" &&
      ((type) => steer(`${path}/retry`, { error_type: type }).then(shared.changed));
    const groups = errors?.map((error) => errorGroup(error, retryType, requests.open));
    const details = [
      groups?.length > 0 && card("Errors", groups),
      dryRun.draw(job),
      threads.draw(job),
      requests.draw(job),
    ];
    for (const section of details.filter(Boolean)) section.setAttribute("aria-busy", detailsAsOf !== asOf);
    page.show(
      `${job.id} ${job.job}`,
      h(
        "div.row.spread",
        { "data-key": "title" },
        h(
          "div.row",
          h("h1", job.job),
          h("span.muted", job.id),
          badge(job),
          job.options.dry_run && h("span.badge.idle", "Dry run"),
        ),
        shared.canAct() && controls(job, shared),
      ),
      banner("bad", problem),
      banner("idle", live.erased ? "Its records have been pruned, so it cannot run again." : job.waiting_for?.detail),
      banner(
        "warn",
        [job.stop_reason && job.stop_reason !== "User" && job.extended_status, ...job.warnings]
          .filter(Boolean)
          .join(" "),
      ),
      card("Progress", progressDetails(job)),
      slider(),
      ...details,
      h("div.columns", { "data-key": "about" }, card("Set-up", setUp(job)), card("Governor usage", usage(job, limits))),
    );
  }

  Promise.all([get(path), get("v1/limits")]).then(
    (answers) => (([live, limits] = answers), draw(), watch()),
    (error) => ((problem = error.message), draw()),
  );
}

function progressDetails(job) {
  const took = job.started_at && job.ended_at && duration((new Date(job.ended_at) - new Date(job.started_at)) / 1000);
  const stale = job.result_run !== null && job.result_run !== job.run ? ` (from run ${job.result_run})` : "";
  return [
    progress(job, "large"),
    figures([
      job.status === "Preparing"
        ? ["Records read", number(job.records_read)]
        : ["Done", percent(job.percent_completed / 100)],
      ["Succeeded", number(job.succeeded)],
      ["Failed", failures(job.failed)],
      ["Skipped", number(job.skipped)],
      ["Pending", number(job.pending)],
      ["Success ratio", percent(job.success_ratio)],
      ["Rate", job.rate ? `${number(job.rate)}/s` : "–"],
      took ? ["Took", took] : ["Time left", job.eta_s == null ? "–" : duration(job.eta_s)],
    ]),
    h(
      `ol.timeline.${toneOf(job)}`,
      { "aria-label": "Status timeline" },
      job.timeline.slice(-16).map(({ status, at }) => h("li", status, h("small", { title: moment(at) }, clock(at)))),
    ),
    facts([
      ...Object.entries(job.counters).map(([name, value]) => [
        name,
        typeof value === "number" ? number(value) : plain(value),
      ]),
      job.result !== null && [`Result${stale}`, h("code", plain(job.result))],
    ]),
  ];
}

function errorGroup(error, retryType, openRequest) {
  return h(
    "details",
    { "data-key": `${error.error_type} ${error.example}` },
    h("summary.wraps", h("strong.toned.bad", `${number(error.count)} × ${error.error_type}`), " ", error.message),
    h(
      "div.stack",
      error.traceback && h("pre", { tabindex: 0 }, error.traceback),
      h(
        "div.row",
        error.example
          ? h("button.link", { onclick: () => openRequest(error.example) }, `Show request ${error.example}`)
          : h("small", `In ${error.phase}`),
        retryType &&
          error.example &&
          h("button.small", { onclick: act(() => retryType(error.error_type)) }, `Retry every ${error.error_type}`),
      ),
    ),
  );
}

function setUp(job) {
  const options = Object.entries(job.options).filter(([, value]) => value !== null && value !== false);
  return facts([
    ...Object.entries(job.params).map(([name, value]) => [h("code", name), plain(value) || "–"]),
    ...options.map(([name, value]) => [label(name), plain(value)]),
    ["Kind", job.kind],
    ["Submitted", `${moment(job.created_at)} by ${job.created_by}`],
    ["Parent", job.parent && jobLink(job.parent)],
    ["Schedule", job.schedule],
    ["Run", job.run],
    ["Code", h("code", job.fingerprint)],
  ]);
}

const usage = ({ usage: { total, peak } }, limits) =>
  table(
    [
      ["Resource", (name) => h("code", name)],
      ["In all", (name) => number(total[name]), "number"],
      ["Most in a chunk", (name) => number(peak[name]), "number"],
      ["Limit", (name) => (name in limits.per_attempt ? number(limits.per_attempt[name]) : "–"), "number"],
    ],
    Object.keys(total),
    (name) => name,
    "Nothing has been used yet.",
  );
