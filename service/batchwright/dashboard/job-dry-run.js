// The panel that shows what a dry run would have changed.

import { h } from "./dom.js";
import { duration, number, plain } from "./format.js";
import { card, facts, pager, table } from "./parts.js";

const describeCounts = (counts) =>
  Object.entries(counts)
    .map(([action, count]) => `${number(count)} ${action}`)
    .join(", ");
const cells = (row) =>
  Object.entries(row ?? {}).map(([name, value]) => h("div", h("span.muted", `${name} `), plain(value ?? "null")));

export function dryRunPanel({ path, get, job, reload }) {
  const cursors = [];
  let changes;

  return {
    async load() {
      if (job().dry_run) changes = await get(`${path}/changes`, { limit: 10, after: cursors.at(-1) });
    },

    draw({ dry_run: view }) {
      if (!view) return null;
      const { estimate } = view;
      return card(
        "What would change",
        facts([
          ...Object.entries(view.rows).map(([name, counts]) => [
            h("code", name),
            describeCounts(counts) +
              (estimate ? `; in the whole job, about ${describeCounts(estimate.rows[name])}` : ""),
          ]),
          view.emails > 0 && ["Emails", number(view.emails)],
          view.jobs > 0 && ["Jobs", number(view.jobs)],
          estimate && [
            "The whole job",
            `${number(estimate.requests)} requests in about ${duration(estimate.seconds)}, ` +
              `${number(estimate.failed)} failing`,
          ],
        ]),
        table(
          [
            ["Table", (each) => `${each.table}, ${each.action}`, "prose"],
            ["Key", (each) => cells(each.key), "prose"],
            ["Before", (each) => cells(each.before), "prose"],
            ["After", (each) => cells(each.after), "prose"],
          ],
          changes?.items,
          (each) => changes.items.indexOf(each) + 1,
          "No row would change through the write helpers.",
        ),
        pager(cursors, changes?.next, reload),
      );
    },
  };
}
