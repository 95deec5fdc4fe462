// The slider that shows a job as it was earlier.
//
// Its steps are the job's own events, and not the ledger's positions, most of which may belong to other jobs. There are
// few enough steps that each has a pixel or more, so a pause between a million chunks is as easy to reach as any other.

import { h } from "./dom.js";
import { moment } from "./format.js";
import { isByUser } from "./job-history.js";
import { setState, state } from "./route.js";
import { keep, redraw } from "./screen.js";

const MOST_STEPS_OF_A_KIND = 90;
const SETTLE_MS = 100; // The job is replayed once the thumb has rested for this long.

export function slider(shownPosition, lines, attempts) {
  const drag = keep("drag", () => new Drag());
  const position = drag.position === undefined ? positionInUrl(shownPosition) : drag.position;
  // A running job gains steps all the time, which must not move the scale under the pointer.
  const steps = drag.steps ?? stepsOf(lines, attempts, position);
  const place =
    position === null
      ? steps.length
      : Math.max(
          0,
          steps.findLastIndex((step) => step.position <= position),
        );
  const where = position === null ? "Now" : describe(steps[place], position);
  const input = h("input", {
    type: "range",
    min: 0,
    max: steps.length, // The place after the last step is the present.
    value: place,
    "aria-label": "Position in the job's history",
    "aria-valuetext": where,
    oninput: (event) => drag.moveTo(steps[event.target.value]?.position ?? null),
    onpointerdown: () => drag.hold(steps),
    onpointerup: () => drag.release(),
    onpointercancel: () => drag.release(),
  });
  const marks = steps.map((step, index) => step.isMarked && mark(step, index / steps.length));
  return h(
    `section.card.slider.${position === null ? "" : "past"}`,
    { "data-key": "slider", "aria-label": "Replay" },
    h(
      "div.caption",
      h("h2", "Replay"),
      h("span.muted", { title: where }, where),
      h("button.small", { disabled: position === null, onclick: () => setState({ at: null }) }, "Back to now"),
    ),
    h("div", input, h("div.marks", marks)),
  );
}

/** Return the position that the URL asks for, or null for the present. A time there has the position that is shown. */
function positionInUrl(shownPosition = 0) {
  const { at } = state();
  return at ? Number(at) || shownPosition : null;
}

function describe(step, position) {
  return step?.position === position ? `${moment(step.at)} · ${step.text}` : `Position ${position}`;
}

const mark = (step, share) =>
  h(`span.mark.${step.isByUser ? "warn" : "idle"}`, {
    title: `${moment(step.at)} · ${step.text}`,
    style: { left: `${100 * share}%` },
  });

/** Return the steps in order: what users did, the job's other moments, some chunks, and the one at `position`. */
function stepsOf(lines, attempts, position) {
  const ofLine = (line) => ({
    position: line.position,
    at: line.at,
    text: isByUser(line) ? `${line.actor}: ${line.text}` : line.text,
    isByUser: isByUser(line),
    isMarked: isByUser(line) || line.type === "job.status_changed",
  });
  const ofAttempt = (attempt) => ({ position: attempt.position, at: attempt.to, text: "a chunk ended" });
  const thinned = (items) => {
    const stride = Math.ceil(items.length / MOST_STEPS_OF_A_KIND);
    return items.filter((item, index) => index % stride === 0 || item.position === position);
  };
  const steps = [
    ...thinned(lines.filter(isByUser)).map(ofLine),
    ...thinned(lines.filter((line) => !isByUser(line))).map(ofLine),
    ...thinned(attempts).map(ofAttempt),
  ];
  const byPosition = new Map(steps.reverse().map((step) => [step.position, step]));
  return [...byPosition.values()].sort((a, b) => a.position - b.position);
}

/** The thumb's movement, until it has reached the URL. */
class Drag {
  steps = null;
  position = undefined; // This is null for the present, and undefined once the URL has the position.
  #timer;

  hold(steps) {
    this.steps = steps;
  }

  release() {
    this.steps = null;
    redraw();
  }

  moveTo(position) {
    this.position = position;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.position = undefined;
      // Going into the past is one step for Back, however far the thumb then moves.
      setState({ at: position }, { replace: Boolean(state().at) });
    }, SETTLE_MS);
    redraw();
  }

  close() {
    clearTimeout(this.#timer);
  }
}
