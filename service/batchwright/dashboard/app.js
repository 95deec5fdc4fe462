// Starts the dashboard, and picks the page that the URL names.

import { ignoreRepeats } from "./actions.js";
import { connect, connection } from "./connection.js";
import { unfoldInvalidFields } from "./draft.js";
import { drawHeader } from "./header.js";
import { jobPage } from "./job.js";
import { placeholder } from "./lists.js";
import { newJobPage } from "./new-job.js";
import { overviewPage } from "./overview.js";
import { banner } from "./parts.js";
import { route } from "./route.js";
import { rowPage } from "./row.js";
import { schedulePage } from "./schedule.js";
import { schedulesPage } from "./schedules.js";
import { enterScope, redraw, setView } from "./screen.js";
import { followSignInLink, signInPage } from "./sign-in.js";

const PAGES = new Map([
  ["jobs", (id) => (id ? jobPage(id) : overviewPage())],
  ["new", newJobPage],
  ["schedules", (name) => (name ? schedulePage(name) : schedulesPage())],
  ["rows", rowPage],
]);

function view() {
  const { session } = connection;
  const { path, page, subject } = route();
  drawHeader();
  // After a restore, an id may name another job, so a question about the earlier one must go too.
  enterScope(session?.role ? `${connection.generation} ${path}` : "signed out");
  if (!session) return { title: "Connecting", content: placeholder() };
  if (!session.role) return signInPage();
  try {
    return (PAGES.get(page) ?? overviewPage)(subject);
  } catch (error) {
    reportError(error); // The last drawing must not stay in sight, as if it were live.
    return { title: "Error", content: banner("bad", `The dashboard cannot draw this page: ${error.message}`) };
  }
}

setView(view);
ignoreRepeats();
unfoldInvalidFields();
addEventListener("hashchange", () => {
  followSignInLink();
  redraw();
});
connect(redraw);
followSignInLink();
redraw();
