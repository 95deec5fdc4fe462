// The HTTP API. Paths are relative, so the dashboard also works under a proxy's prefix.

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

/** A `get` for one page. Once the page is left it asks nothing and never answers, so the page's code stops there. */
export const getUntil = (signal) => (path, query) => (signal.aborted ? new Promise(() => {}) : get(path, query));

/** An id beyond 2^53 keeps its digits, so that showing or correcting a record does not change it. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source ? JSON.rawJSON(context.source) : value,
  );
}

/** Calls `heard` for each event until the signal aborts or it returns true, connecting again when the stream breaks. */
export function listen(path, type, signal, heard) {
  const source = new EventSource(path);
  const tell = (isConnected) => dispatchEvent(new CustomEvent("connection", { detail: isConnected }));
  signal.addEventListener("abort", () => (source.close(), tell(true)));
  source.addEventListener(type, (event) => {
    tell(true);
    if (heard(parse(event.data)) === true) source.close();
  });
  source.onerror = () => {
    source.close();
    tell(false);
    setTimeout(async () => {
      const session = await get("session").catch(() => null);
      if (session && !session.role) dispatchEvent(new Event("signed-out"));
      else if (!signal.aborted) listen(path, type, signal, heard);
    }, 1500);
  };
}

/** A function that runs `work` one at a time, a pause apart. Calls that come meanwhile cause one more run. */
export function paced(work, pauseMs = 0) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      await work();
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
    isRunning = false;
  };
}
