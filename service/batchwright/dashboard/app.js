// The frame around the pages: who is signed in, which page is open, and whether the service can be reached.

import { get, getUntil, send } from "./api.js";
import { h, patch } from "./dom.js";
import { jobPage } from "./job.js";
import { newJobPage } from "./new-job.js";
import { overviewPage } from "./overview.js";
import { act, banner, field, loading } from "./parts.js";
import { schedulesPage } from "./schedules.js";

const main = document.getElementById("main");
const PAGES = { "": overviewPage, jobs: jobPage, new: newJobPage, schedules: schedulesPage };
let session = {};
let isConnected = true;
let pageLifetime = new AbortController();

function drawHeader() {
  const link = (href, text) => h("a", { href, "aria-current": href === (location.hash || "#/") && "page" }, text);
  patch(
    document.getElementById("header"),
    h("a.brand", { href: "#/" }, h("img", { src: "assets/icon.svg", alt: "", width: 24, height: 24 }), "Batchwright"),
    h(
      "nav",
      session.role && [
        link("#/", "Overview"),
        canAct() && link("#/new", "New job"),
        link("#/schedules", "Schedules"),
        link("docs", "API"),
      ],
    ),
    h(
      "div.row",
      !isConnected && h("span.badge.warn.loading", { role: "status" }, "Reconnecting…"),
      session.role &&
        h("small.optional", session.name === session.role ? session.name : `${session.name} · ${session.role}`),
      h("button.small", { "data-key": "theme", onclick: switchTheme }, "Theme"),
      session.role && h("button.small", { "data-key": "out", onclick: act(signOut) }, "Sign out"),
    ),
  );
}

const canAct = () => session.role !== "viewer";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = (localStorage.theme ?? system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.theme;
}

function signInPage(problem) {
  const onsubmit = (event) => (event.preventDefault(), signIn(event.target.elements.token.value));
  patch(
    main,
    h(
      "form.card.narrow",
      { onsubmit },
      h("h1", "Sign in"),
      banner("bad", problem),
      field(
        "Token",
        h("input", { name: "token", type: "password", required: true, autocomplete: "current-password" }),
        "The admin token is the file “token” in the data folder. “batchwright token create” makes others.",
      ),
      h("div", { "data-key": "go" }, h("button.primary", "Sign in")),
    ),
  );
  main.querySelector("input").focus();
}

async function signIn(token) {
  const problem = await send("POST", "session", { token }).catch((error) => error.message);
  await start(problem);
}

async function signOut() {
  pageLifetime.abort();
  await send("DELETE", "session").finally(start);
}

/** Show the page that the URL's fragment names, or the sign-in page with `problem` if nobody is signed in. */
function open(problem) {
  const [name = "", argument] = location.hash.slice(2).split("/");
  if (name === "sign-in") {
    history.replaceState(null, "", "#/");
    return signIn(argument);
  }
  pageLifetime.abort();
  const { signal } = (pageLifetime = new AbortController());
  main.replaceChildren(loading());
  drawHeader();
  if (!session.role) return signInPage(problem);
  const page = {
    signal,
    get: getUntil(signal),
    canAct: canAct(),
    show(title, ...content) {
      if (signal.aborted) return;
      document.title = `${title} · Batchwright`;
      const focusedPart = document.activeElement.closest("tr, main > *");
      patch(main, content);
      // The button that was pressed may now be gone or disabled, so move the focus to a control near it.
      const keptFocus = focusedPart?.contains(document.activeElement) && !document.activeElement.disabled;
      if (!focusedPart?.isConnected || keptFocus) return;
      focusedPart.querySelector("button:enabled, input, a")?.focus({ preventScroll: true });
    },
  };
  (Object.hasOwn(PAGES, name) ? PAGES[name] : overviewPage)(page, argument);
}

async function start(problem) {
  try {
    session = await get("session");
    open(problem);
  } catch (error) {
    patch(main, banner("bad", `${error.message} Trying again…`));
    setTimeout(start, 2000);
  }
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
addEventListener("hashchange", () => (open(), scrollTo(0, 0), main.focus({ preventScroll: true })));
addEventListener("signed-out", () => session.role && ((session = {}), open("You have been signed out.")));
addEventListener("connection", ({ detail }) => isConnected !== detail && ((isConnected = detail), drawHeader()));
start();
