// The banner that says that the service does not answer, and how old the page is.

import { connection, isLive } from "./connection.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { banner } from "./parts.js";

export function outageBanner() {
  if (isLive()) return null;
  const age = connection.session?.role && ` This page shows how things were at ${moment(connection.heardAt)}.`;
  return banner("warn", [h("strong", "Reconnecting…"), " ", connection.problem, age], "outage");
}
