// Calls to the HTTP API. Paths are relative, so that the dashboard also works under a proxy's prefix.

import { parseAnswer } from "./json.js";

const READ_TIMEOUT_MS = 60_000; // Replaying a very large job takes many seconds.
const COMMAND_TIMEOUT_MS = 90_000; // A job class has a minute to validate a submission.
export const FILE_TIMEOUT_MS = 4 * 3600_000;

// On a large job, these reads take seconds. All tabs together make one of each kind at a time, so that some of the
// browser's six connections are always free for polls and commands.
const SLOW_READS = {
  replay: /\/(requests|errors|threads)\b.*[?&]as_of=/,
  search: /[?&]search=/,
  events: /\/(history|attempts|changes)\?/,
};

const NO_ANSWER = "The service does not answer.";
const IN_DOUBT = "It may or may not have done this, so look before you try again.";

/** A call that failed. It has no `status` if the service itself gave no answer. */
export class Refusal extends Error {
  constructor({ detail, code, status }) {
    super(detail);
    this.code = code;
    this.status = status;
  }

  /** Whether the same call would be refused again. */
  get isFinal() {
    return this.status >= 400 && this.status < 500 && ![408, 429].includes(this.status);
  }
}

export function url(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;
export const schedulePath = (name) => `v1/schedules/${encodeURIComponent(name)}`;

/** Return the JSON at a path. The options are `signal`, `timeoutMs`, and `decode` for an answer that is not JSON. */
export function get(path, options = {}) {
  const read = () => call(path, NO_ANSWER, { timeoutMs: READ_TIMEOUT_MS, ...options });
  const slowKind = Object.keys(SLOW_READS).find((kind) => SLOW_READS[kind].test(path));
  if (!slowKind || !navigator.locks) return read(); // Browsers have locks only over TLS and on loopback.
  return navigator.locks.request(`batchwright ${slowKind}`, { signal: options.signal }, read);
}

/** Send a command whose body is a file or JSON, and return the answer. The options are `signal` and `headers`. */
export function send(method, path, body, options) {
  const isFile = body instanceof File;
  return call(path, `${NO_ANSWER} ${IN_DOUBT}`, {
    method,
    body: isFile ? body : JSON.stringify(body),
    timeoutMs: isFile ? FILE_TIMEOUT_MS : COMMAND_TIMEOUT_MS,
    ...options,
  });
}

async function call(path, whenUnanswered, { method, body, headers, signal, timeoutMs, decode = decodeJson }) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), timeoutMs);
  let problem;
  try {
    const response = await fetch(path, {
      method,
      body,
      headers: { "X-Requested-With": "batchwright", ...headers },
      signal: signal ? AbortSignal.any([signal, timeout.signal]) : timeout.signal,
    });
    if (response.ok) return await decode(response);
    problem = await problemOf(response, whenUnanswered);
  } catch {
    problem = { detail: whenUnanswered };
  } finally {
    clearTimeout(timer);
  }
  if (problem.status === 401 && path !== "session") problem.detail = "Your session has ended, so this was not done.";
  throw new Refusal(problem);
}

const decodeJson = async (response) => (response.status === 204 ? null : parseAnswer(await response.text()));

async function problemOf(response, whenUnanswered) {
  if (response.headers.get("Content-Type")?.startsWith("application/problem+json")) return response.json();
  const { status } = response;
  if (status >= 500) return { detail: `${whenUnanswered} The proxy in front of it said ${status}.` };
  return { status, detail: `The proxy in front of the service refused this with ${status} ${response.statusText}.` };
}
