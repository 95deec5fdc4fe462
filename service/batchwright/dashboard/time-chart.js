// Charts that have time from left to right, in a fixed number of columns.

import { h } from "./dom.js";

export const COLUMNS = 400;

/** Return the function that gives a time's column, in a chart from one time to another. */
export const columnsBetween = (from, to) => (at) =>
  Math.max(0, Math.min(COLUMNS - 1, Math.floor(((at - from) / Math.max(to - from, 1)) * COLUMNS)));

/** Return a bar with `x`, `width` and `value` for each run of columns that have the same value. */
export function runsOf(values, isSame = Object.is) {
  const runs = [];
  values.forEach((value, x) => {
    const last = runs.at(-1);
    if (last && isSame(last.value, value)) last.width++;
    else runs.push({ x, width: 1, value });
  });
  return runs;
}

/** Return a chart of rectangles, whose heights are shares of 1. */
export const timeChart = (classes, description, rectangles) =>
  h(
    `svg.${classes}`,
    { viewBox: `0 0 ${COLUMNS} 1`, preserveAspectRatio: "none", role: "img", "aria-label": description },
    rectangles,
  );
