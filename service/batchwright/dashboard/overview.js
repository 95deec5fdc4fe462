// The overview page: slots, throughput, the flex queue, recent jobs and limits.

import { listen, paced, send } from "./api.js";
import { h } from "./dom.js";
import { clock, duration, label, moment, number, percent } from "./format.js";
import {
  act,
  badge,
  banner,
  card,
  facts,
  failures,
  figures,
  jobLink,
  legend,
  loading,
  pager,
  progress,
  select,
  table,
} from "./parts.js";

const STATUSES = [
  "New",
  "Scheduled",
  "Holding",
  "Queued",
  "Preparing",
  "Processing",
  "Paused",
  "Completed",
  "Failed",
  "Aborted",
];
const MINUTES = 60;

export function overviewPage(page) {
  const filters = {};
  const cursors = [];
  let slots, queue, jobs, stats, limits, problem;

  const reload = paced(async () => {
    const recent = page.get("v1/jobs", { ...filters, limit: 15, after: cursors.at(-1) });
    try {
      [slots, queue, jobs, stats, limits] = await Promise.all([
        page.get("v1/slots"),
        page.get("v1/queue"),
        recent,
        page.get("v1/stats"),
        page.get("v1/limits"),
      ]);
      problem = null;
    } catch (error) {
      problem = error.message;
    }
    page.show("Overview", banner("bad", problem), slots ? draw() : !problem && loading());
  });

  const filter = (name, title, choices) => {
    const onchange = (event) => ((filters[name] = event.target.value), (cursors.length = 0), reload());
    return select({ "aria-label": title, onchange }, [["", `Any ${title.toLowerCase()}`], ...choices], filters[name]);
  };

  const draw = () => [
    card(
      ["Slots", h("small", `${slots.running.length} of ${slots.slots} busy`)],
      slotTiles(slots),
      slots.active.length > 0 && activeJobs(slots.active),
    ),
    h(
      "div.columns",
      { "data-key": "middle" },
      card(["Throughput", legend("succeeded", "failed", "skipped")], throughput(stats)),
      card(
        ["Flex queue", h("small", `${queue.items.length} of ${limits.flex_queue.limit}`)],
        flexQueue(queue.items, page.canAct && reload),
      ),
    ),
    card(
      [
        "Jobs",
        h(
          "div.row",
          filter("status", "Status", STATUSES),
          filter("outcome", "Outcome", ["Success", "Errors", "Incomplete"]),
          filter("job", "Class", Object.keys(stats.classes)),
        ),
      ],
      recentJobs(
        jobs.items,
        stats.jobs
          ? "No job matches."
          : ["No job has been submitted yet. ", page.canAct && h("a", { href: "#/new" }, "Submit one.")],
      ),
      pager(cursors, jobs.next, reload, ["Newer", "Older"]),
    ),
    card(["Limits", h("small", `Profile: ${limits.profile}`)], limitsInUse(limits)),
  ];

  listen("v1/changes", "message", page.signal, () => void reload());
  const ticking = setInterval(reload, 30_000); // The chart must move on even while nothing happens.
  page.signal.addEventListener("abort", () => clearInterval(ticking));
  reload();
}

function slotTiles({ slots, running, active }) {
  const tiles = running.map((attempt) => {
    const [first, last] = [attempt.requests[0]?.[0], attempt.requests.at(-1)?.[1]];
    return h(
      "a.slot",
      { href: `#/jobs/${attempt.job}` },
      h("strong", active.find((job) => job.id === attempt.job).job),
      h("small", attempt.job, attempt.thread && h("span.optional", ` · thread ${attempt.thread}`)),
      h("small", first ? [h("span.optional", "requests "), `${number(first)}–${number(last)}`] : attempt.phase),
    );
  });
  const free = slots - tiles.length;
  return h(
    "div.slots",
    tiles,
    free > 10 ? h("div.slot", `${free} free`) : Array.from({ length: free }, () => h("div.slot", "Free")),
  );
}

const activeJobs = (jobs) =>
  table(
    [
      ["Active job", (job) => jobLink(job.id, job.job), "text"],
      ["Status", badge, "optional"],
      ["Progress", progress, "wide"],
      ["Done", (job) => percent(job.percent_completed / 100), "number"],
      ["Rate", (job) => (job.rate ? `${number(job.rate)}/s` : "–"), "number.optional"],
      ["Left", (job) => (job.eta_s == null ? "–" : duration(job.eta_s)), "number.optional"],
    ],
    jobs,
    (job) => job.id,
  );

function flexQueue(jobs, reload) {
  const moveButton = (job, text, title, where) => {
    const onclick = act(() => send("POST", `v1/jobs/${job.id}/move`, where).then(reload));
    return h(
      "button.small",
      { "aria-label": `Move ${job.id} ${title}`, title: `Move ${title}`, disabled: !Object.values(where)[0], onclick },
      text,
    );
  };
  const moves = (job, place = jobs.indexOf(job)) => [
    moveButton(job, "First", "to the front", { to: place > 0 && "front" }),
    " ",
    moveButton(job, "↑", "up", { before: jobs[place - 1]?.id }),
    " ",
    moveButton(job, "↓", "down", { after: jobs[place + 1]?.id }),
  ];
  const columns = [
    ["#", (job) => jobs.indexOf(job) + 1],
    ["Job", (job) => jobLink(job.id)],
    ["Class", (job) => job.job, "text.optional"],
    reload && ["Move", moves, "number"],
  ];
  return h(
    "div",
    { style: { maxHeight: "15rem", overflowY: "auto" } },
    table(columns, jobs, (job) => job.id, "No job is holding."),
  );
}

const recentJobs = (jobs, whenEmpty) =>
  table(
    [
      ["Job", (job) => [jobLink(job.id), h("small.phone", job.job)], "text"],
      ["Class", (job) => (job.dry_run ? `${job.job} (dry run)` : job.job), "text.optional"],
      ["Status", badge],
      ["Progress", progress, "wide.optional"],
      ["Requests", (job) => number(job.requests), "number.optional"],
      ["Failed", (job) => failures(job.failed), "number.optional"],
      ["Submitted", (job) => moment(job.created_at), "optional"],
      ["By", (job) => job.created_by, "text.optional"],
    ],
    jobs,
    (job) => job.id,
    whenEmpty,
  );

function throughput(stats) {
  const total = (minute) => minute.succeeded + minute.failed + minute.skipped;
  const most = Math.max(1, ...stats.throughput.map(total));
  const sum = (part) => stats.throughput.reduce((count, minute) => count + minute[part], 0);
  const bars = stats.throughput.flatMap((minute) => {
    const x = MINUTES - 1 - Math.floor((new Date(stats.at) - new Date(minute.at)) / 60_000);
    let top = 100;
    return ["failed", "skipped", "succeeded"]
      .filter((part) => minute[part])
      .map((part) => {
        const height = Math.max(2, (95 * minute[part]) / most);
        return h(
          `rect.${part}`,
          { x: x + 0.1, width: 0.8, y: (top -= height), height },
          h("title", `${clock(minute.at)}: ${number(minute[part])} ${part}`),
        );
      });
  });
  return [
    figures([
      ["Succeeded", number(sum("succeeded"))],
      ["Failed", failures(sum("failed"))],
      ["Slot use, 1 h", percent(stats.slot_use)],
    ]),
    h(
      "svg.chart",
      {
        viewBox: `0 0 ${MINUTES} 100`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": "Requests a minute, for the last hour",
      },
      bars,
    ),
    h(
      "small.row.spread",
      h("span", "an hour ago"),
      h("span", bars.length ? `at most ${number(most)} a minute` : "no requests"),
      h("span", "now"),
    ),
  ];
}

function limitsInUse(limits) {
  const use = ({ used, limit }) => (limit == null ? number(used) : `${number(used)} of ${number(limit)}`);
  const { elapsed_s, memory_mb, ...governed } = limits.per_attempt;
  const shared = ["active_jobs", "flex_queue", "unfinished_jobs", "daily_executions"];
  return h(
    "div.columns",
    facts(shared.map((name) => [label(name), use(limits[name])])),
    facts([
      ["Time for a chunk", duration(elapsed_s)],
      ["Memory for a worker", `${number(memory_mb)} MB`],
      ["Records in a job", number(limits.max_records)],
      ...Object.entries(governed).map(([name, limit]) => [h("code", name), `${number(limit)} a chunk`]),
    ]),
  );
}
