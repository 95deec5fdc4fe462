// Signing in, with a token or with the one-time link that `batchwright serve` prints.

import { notify } from "./actions.js";
import { connection, signIn } from "./connection.js";
import { h } from "./dom.js";
import { keepDraft } from "./draft.js";
import { banner, field } from "./parts.js";
import { route } from "./route.js";
import { keep } from "./screen.js";

export function signInPage() {
  const draft = keepDraft("sign-in");
  const input = h("input", { name: "token", type: "password", required: true, autocomplete: "current-password" });
  keep("first focus", () => setTimeout(() => document.querySelector("input[name=token]")?.focus()));
  const content = h(
    "form.card.narrow",
    { onsubmit: draft.onSubmit((event) => signIn(event.target.elements.token.value)) },
    h("h1", "Sign in"),
    connection.sessionHasEnded && banner("warn", "Your session has ended. Sign in to go on where you were."),
    banner("bad", draft.problem),
    field(
      "Token",
      input,
      "The admin token is the file “token” in the data folder. “batchwright token create” makes others.",
    ),
    h("div", { "data-key": "submit" }, h("button.primary", "Sign in")),
  );
  return { title: "Sign in", content };
}

/** If the URL is a sign-in link, use its code, and take that out of the address bar and the browser's history. */
export function followSignInLink() {
  const { page, subject: code } = route();
  if (page !== "sign-in") return;
  history.replaceState(null, "", "#/");
  signIn(code).catch((error) => notify("bad", error.message));
}
