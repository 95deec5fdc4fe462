// The one way to run what a user asks for. It runs once, any failure is reported, and the page then catches up.

import { h, patch } from "./dom.js";
import { banner, jobLink } from "./parts.js";
import { catchUp } from "./resources.js";
import { openJob } from "./route.js";
import { keep, watchPage } from "./screen.js";

const DOUBLE_CLICK_MS = 400;
const DOUBLE_CLICK_PX = 4;
const NOTICE_MS = 8000;

/**
 * Return the handler of a click or a submit that runs `work`. The control takes no other until the page shows the
 * result. `work` should use the values that the control was drawn with, since those are what the user saw.
 */
export function act(work, report = (error) => notify("bad", error.message)) {
  return async (event) => {
    event.preventDefault();
    const control = event.currentTarget;
    if (control.ariaDisabled) return;
    control.ariaDisabled = "true";
    dismissNotice();
    try {
      await work(event);
    } catch (error) {
      report(error, control);
    }
    await catchUp();
    control.ariaDisabled = null;
  };
}

/** Return a button that runs `work`. Its text is its key, so no redrawing can turn it into another button. */
export const actionButton = (text, work, classes = "", attributes = {}) =>
  h(`button.${classes}`, { type: "button", "data-key": text, onclick: act(work), ...attributes }, text);

/** Open the job that a command answers with. A user who has gone elsewhere meanwhile gets a link to it. */
export async function openSubmitted(answer) {
  const hasStayed = watchPage();
  const { id } = await answer;
  if (hasStayed()) openJob(id);
  else notify("busy", [jobLink(id), " was submitted."]);
}

/** Return the header that makes a page submit one job only, even if an answer is lost and the user tries again. */
export const keepIdempotencyHeader = () =>
  keep("idempotency", () => ({ "Idempotency-Key": newKey() }));

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Throw the error of a submission. If an earlier, different one got through, say so and let the next be a new job. */
export function throwAndRenewKey(error, headers) {
  if (error.code !== "idempotency_key_reused") throw error;
  headers["Idempotency-Key"] = newKey();
  const earlier = /JOB-\d+/.exec(error.message)?.[0] ?? "a job";
  throw new Error(`Your earlier try did create ${earlier}, without your later edits. Submit again for a second job.`);
}

/**
 * Have the whole page ignore the second half of a double click, and an Enter that is held down. By then the first half
 * may have put another button or row under the pointer, so no single button could guard against it.
 */
export function ignoreRepeats() {
  let previous = null;
  const ignore = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const onClick = (event) => {
    if (event.detail === 0) return; // It comes from the keyboard.
    // A field may take a double click, unless the first half opened or closed the dialog around it.
    const hasOtherDialog = event.target.closest("dialog") !== previous?.target.closest("dialog");
    if ((hasOtherDialog || event.target.closest("button, a")) && isSecondClick(event, previous)) ignore(event);
    previous = event;
  };
  addEventListener("click", onClick, { capture: true });
  addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter" && !event.target.matches("textarea")) ignore(event);
  });
}

function isSecondClick(event, previous) {
  if (event.detail > 1) return true;
  if (!previous || event.timeStamp - previous.timeStamp > DOUBLE_CLICK_MS) return false;
  // Some browsers do not count taps, or count afresh when the element has changed.
  const isUncounted = event.pointerType === "touch" || event.target !== previous.target;
  return isUncounted && Math.hypot(event.x - previous.x, event.y - previous.y) <= DOUBLE_CLICK_PX;
}

let noticeTimer;

/** Show a notice at the foot of the window. That of a failure stays until it is dismissed, or the next action. */
export function notify(tone, content) {
  const dismiss = h("button.link", { onclick: dismissNotice }, "Dismiss");
  patch(document.getElementById("notice"), banner(tone, [content, " ", dismiss]));
  clearTimeout(noticeTimer);
  if (tone !== "bad") noticeTimer = setTimeout(dismissNotice, NOTICE_MS);
}

export function dismissNotice() {
  patch(document.getElementById("notice"));
}
