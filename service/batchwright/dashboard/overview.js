// The overview page: slots, throughput, the flex queue, recent jobs and limits.

import { get } from "./api.js";
import { connection } from "./connection.js";
import { h } from "./dom.js";
import { duration, label, number } from "./format.js";
import { loaded } from "./lists.js";
import { jobsCard } from "./overview-jobs.js";
import { queueCard, slotsCard } from "./overview-queue.js";
import { throughputCard } from "./overview-throughput.js";
import { card, facts } from "./parts.js";
import { read } from "./resources.js";

const CHART_STEP_MS = 30_000; // The chart must move on even while nothing happens.
const SHARED_LIMITS = ["active_jobs", "flex_queue", "unfinished_jobs", "daily_executions"];

export function overviewPage() {
  const version = `${connection.head?.hash} ${Math.floor(Date.now() / CHART_STEP_MS)}`;
  const service = read("service", "v1", { version, load: loadService });
  const content = [
    loaded(service, ({ slots, queue, stats, limits }) => [
      slotsCard(slots),
      h("div.columns", { "data-key": "middle" }, throughputCard(stats), queueCard(queue.items, limits)),
    ]),
    jobsCard(Object.keys(service.value?.stats.classes ?? {})),
    service.value && limitsCard(service.value.limits),
  ];
  return { title: "Overview", content };
}

async function loadService(base, { signal }) {
  const calls = ["slots", "queue", "stats", "limits"].map((name) => get(`${base}/${name}`, { signal }));
  const [slots, queue, stats, limits] = await Promise.all(calls);
  return { slots, queue, stats, limits };
}

function limitsCard(limits) {
  const use = ({ used, limit }) => (limit == null ? number(used) : `${number(used)} of ${number(limit)}`);
  const { elapsed_s, memory_mb, ...governed } = limits.per_attempt;
  return card(
    ["Limits", h("small", `Profile: ${limits.profile}`)],
    h(
      "div.columns",
      facts(SHARED_LIMITS.map((name) => [label(name), use(limits[name])])),
      facts([
        ["Time for a chunk", duration(elapsed_s)],
        ["Memory for a worker", `${number(memory_mb)} MB`],
        ["Records in a job", number(limits.max_records)],
        ...Object.entries(governed).map(([name, limit]) => [h("code", name), `${number(limit)} a chunk`]),
      ]),
    ),
  );
}
