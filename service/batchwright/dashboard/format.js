// Formats numbers, times and other values as text.

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 });
export const label = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");

/** Format a share as a percentage. It is rounded down, so that only a complete share reads 100%. */
export const percent = (share) => (share == null ? "–" : `${Math.floor(share * 1000 + 1e-9) / 10}%`);

export function moment(at, timeZone) {
  return at ? new Date(at).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium", timeZone }) : "–";
}

export function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${Math.floor(seconds % 60)} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Return a string as it is, null as an empty string, and any other value as JSON. */
export const plain = (value) => (typeof value === "string" ? value : value == null ? "" : JSON.stringify(value));
export const isRecord = (value) => value?.constructor === Object;
