// The frame above every page: the links, who is signed in, and whether what the page shows is live.

import { actionButton } from "./actions.js";
import { canAct, connection, isLive, signOut } from "./connection.js";
import { h, patch } from "./dom.js";
import { outageBanner } from "./outage.js";
import { route } from "./route.js";

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;

export function drawHeader() {
  const { name, role } = connection.session ?? {};
  const link = (page, text) => h("a", { href: `#/${page}`, "aria-current": page === route().page && "page" }, text);
  patch(
    document.getElementById("header"),
    h("a.brand", { href: "#/" }, h("img", { src: "assets/icon.svg", alt: "", width: 24, height: 24 }), "Batchwright"),
    h(
      "nav",
      role && [
        link("", "Overview"),
        canAct() && link("new", "New job"),
        link("schedules", "Schedules"),
        canAct() && link("rows", "Rows"),
        h("a", { href: "docs" }, "API"),
      ],
    ),
    h(
      "div.row",
      role &&
        h(`small.freshness.${isLive() ? "busy" : "warn.optional"}`, { role: "status" }, isLive() ? "Live" : "Not live"),
      role && h("small.optional", name === role ? name : `${name} · ${role}`),
      h("button.small", { "data-key": "theme", onclick: switchTheme }, "Theme"),
      role && actionButton("Sign out", signOut, "small"),
    ),
  );
  patch(document.getElementById("outage"), outageBanner());
  document.body.classList.toggle("stale", !isLive());
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = (localStorage.theme ?? system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.theme;
}
