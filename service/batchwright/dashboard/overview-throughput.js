// The overview's chart of the requests that ended in each minute of the last hour.

import { h } from "./dom.js";
import { clock, number, percent } from "./format.js";
import { card, failures, figures, legend } from "./parts.js";

const MINUTES = 60;
const HEIGHT = 100;

export function throughputCard(stats) {
  const most = Math.max(1, ...stats.throughput.map((minute) => minute.succeeded + minute.failed + minute.skipped));
  const sum = (part) => stats.throughput.reduce((total, minute) => total + minute[part], 0);
  const bars = stats.throughput.flatMap((minute) => stackedBar(minute, stats.at, most));
  const chart = {
    viewBox: `0 0 ${MINUTES} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Requests a minute, for the last hour",
  };
  return card(
    ["Throughput", legend("succeeded", "failed", "skipped")],
    figures([
      ["Succeeded", number(sum("succeeded"))],
      ["Failed", failures(sum("failed"))],
      ["Slot use, 1 h", percent(stats.slot_use)],
    ]),
    h("svg.chart", chart, bars),
    h(
      "small.row.spread",
      h("span", "an hour ago"),
      h("span", bars.length ? `at most ${number(most)} a minute` : "no requests"),
      h("span", "now"),
    ),
  );
}

function stackedBar(minute, now, most) {
  const x = MINUTES - 1 - Math.floor((new Date(now) - new Date(minute.at)) / 60_000);
  let top = HEIGHT;
  return ["failed", "skipped", "succeeded"]
    .filter((part) => minute[part])
    .map((part) => {
      const height = Math.max(2, (0.95 * HEIGHT * minute[part]) / most);
      top -= height;
      const title = h("title", `${clock(minute.at)}: ${number(minute[part])} ${part}`);
      return h(`rect.${part}`, { x: x + 0.1, width: 0.8, y: top, height }, title);
    });
}
