// Formats numbers, times and other values as text.

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 });
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const label = (name) => name[0].toUpperCase() + name.slice(1).replace(/_s$/, " (s)").replaceAll("_", " ");
export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");
export const localZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Format a share as a percentage. It is rounded down, so that only a complete share reads 100%. */
export const percent = (share) => (share == null ? "–" : `${Math.floor(share * 1000 + 1e-9) / 10}%`);

export function moment(at, timeZone) {
  if (!at) return "–";
  try {
    return new Date(at).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium", timeZone });
  } catch {
    return `${moment(at, "UTC")} UTC`; // The service knows a zone that this browser does not.
  }
}

export function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${Math.floor(seconds % 60)} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Return a string as it is, null as an empty string, and any other value as JSON. */
export function plain(value) {
  if (typeof value === "string") return value;
  return value == null ? "" : JSON.stringify(value);
}

export const isRecord = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

/** Format counts by action, as in "3 updated, 1 deleted". */
export const actionCounts = (counts) =>
  Object.entries(counts)
    .map(([action, rows]) => `${number(rows)} ${action}`)
    .join(", ");

/** Format a budget as it is typed, as in "usd=100, tokens=5000". */
export const amounts = (byName) =>
  Object.entries(byName ?? {})
    .map(([name, amount]) => `${name}=${plain(amount)}`)
    .join(", ");
