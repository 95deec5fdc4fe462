// Modal dialogs: the one that a page draws from its URL, and questions that need a yes.

import { h, patch } from "./dom.js";
import { outageBanner } from "./outage.js";
import { banner } from "./parts.js";

/** Return a page's dialog. It is redrawn with the page, and `close` must make the page stop drawing it. */
export function dialog(title, close, ...content) {
  const [heading, ...beside] = [title].flat();
  return h(
    "dialog",
    { "data-key": heading, "aria-label": heading, onclose: close },
    h(
      "div.stack",
      h(
        "div.row.spread",
        { "data-key": "title" },
        h("div.row", h("h2", heading), beside),
        h("button.small", { type: "button", onclick: close }, "Close"),
      ),
      outageBanner(), // The dialog may cover the one at the top of the page.
      content,
    ),
  );
}

/** Return the foot of a dialog's form: why saving failed, if it did, and the buttons Save and Cancel. */
export function saveFooter(problem, close) {
  return h(
    "div.stack.footer",
    { "data-key": "footer" },
    banner("bad", problem),
    h("div.row", h("button.primary", "Save"), h("button", { type: "button", onclick: close }, "Cancel")),
  );
}

/** Open, update or close the page's dialog. */
export function showDialog(wanted) {
  const holder = document.getElementById("dialog");
  const shown = holder.firstElementChild;
  if (shown && shown.dataset.key !== wanted?.dataset?.key) {
    shown.onclose = null;
    shown.close(); // Closing gives the focus back to where it was, which removing does not.
  }
  const isNew = wanted && shown?.dataset.key !== wanted.dataset.key;
  patch(holder, wanted);
  if (isNew) holder.firstElementChild.showModal();
}

/** Ask a question, and resolve to true if the user presses the button labelled `verb`. */
export function confirmed(question, verb) {
  return new Promise((resolve) => {
    function onclose() {
      resolve(element.returnValue === "yes");
      element.remove();
    }
    const element = h(
      "dialog.question",
      { onclose, "aria-label": question },
      h(
        "div.stack",
        h("p", question),
        h(
          "div.row",
          h("button", { onclick: () => element.close() }, "Cancel"),
          h("button.danger", { onclick: () => element.close("yes") }, verb),
        ),
      ),
    );
    document.body.append(element);
    element.showModal();
  });
}
