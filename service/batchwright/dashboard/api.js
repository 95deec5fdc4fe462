// Calls to the HTTP API. Paths are relative, so that the dashboard also works under a proxy's prefix.

export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.code = problem.code;
  }
}

export function url(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export async function send(method, path, body, headers = {}) {
  const content = body === undefined || body instanceof File ? body : JSON.stringify(body);
  let response;
  try {
    response = await fetch(path, { method, body: content, headers: { "X-Requested-With": "batchwright", ...headers } });
  } catch {
    throw new Refusal({ detail: "The service does not answer." });
  }
  if (response.ok) return response.status === 204 ? null : parse(await response.text());
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("signed-out"));
  const fallback = { detail: `The service answered ${response.status}.` };
  throw new Refusal(await response.json().catch(() => fallback));
}

export const get = (path, query) => send("GET", url(path, query));

/**
 * Return a `get` for one page. Once `signal` aborts, it sends nothing and never resolves, so the code of a page that
 * the user has left stops at its next call.
 */
export const getUntil = (signal) => (path, query) => (signal.aborted ? new Promise(() => {}) : get(path, query));

/** Parse JSON. An integer beyond 2^53 keeps its digits, so that showing or correcting a record does not change it. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source ? JSON.rawJSON(context.source) : value,
  );
}

/**
 * Call `onEvent` for each server-sent event, until `signal` aborts or `onEvent` returns true. Reconnect when the stream
 * breaks.
 */
export function listen(path, type, signal, onEvent) {
  const source = new EventSource(path);
  const reportConnection = (isConnected) => dispatchEvent(new CustomEvent("connection", { detail: isConnected }));
  signal.addEventListener("abort", () => (source.close(), reportConnection(true)));
  source.addEventListener(type, (event) => {
    reportConnection(true);
    if (onEvent(parse(event.data)) === true) source.close();
  });
  source.onerror = () => {
    source.close();
    reportConnection(false);
    setTimeout(async () => {
      const session = await get("session").catch(() => null);
      if (session && !session.role) dispatchEvent(new Event("signed-out"));
      else if (!signal.aborted) listen(path, type, signal, onEvent);
    }, 1500);
  };
}

/**
 * Return a function that runs `work`, never twice at once and with a pause after each run. Any calls made during a run
 * or its pause cause one more run.
 */
export function paced(work, pauseMs = 0) {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    while (isPending) {
      isPending = false;
      await work();
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
    isRunning = false;
  };
}
