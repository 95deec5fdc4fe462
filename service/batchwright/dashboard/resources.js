// Loads what the page reads, and loads it again whenever it is out of date or has failed.

import { get, url } from "./api.js";
import { connection, isLive, poll } from "./connection.js";
import { keep, redraw } from "./screen.js";

const REST_RATIO = 3; // A load that took t is not repeated for three times t, so a slow search cannot hog the service.
const RETRY_MS = 1000; // This doubles with each failure in a row.
const LONGEST_RETRY_MS = 60_000;
const BEHIND_MS = 5000;
const CATCH_UP_MS = 2000;

const loadsInFlight = new Set();
let actedAt = -Infinity;

/**
 * Return the resource that a part of the page shows. Call it at every drawing.
 *
 * It is loaded again when `version` changes, which by default is at every change in the ledger. `load` takes the place
 * of a plain GET. It gets the address, and a `signal`, the `previous` value and a function to `show` a partial one.
 * A value that `isLasting` is not changed by a restart, so an outage does not start its load afresh.
 */
export function read(name, address, { version = connection.head?.hash, load = loadJson, isLasting = false } = {}) {
  const resource = keep(`${name} ${connection.generation}`, () => new Resource());
  resource.want(address, version, load, isLasting);
  return resource;
}

const loadJson = (address, { signal }) => get(address, { signal });

/** Yield the items of a list, a page at a time, beginning after a cursor. */
export async function* pagesOf(path, after, signal) {
  do {
    const page = await get(url(path, { after, limit: 1000 }), { signal });
    yield page.items;
    after = page.next;
  } while (after);
}

/** Wait until the page shows the effect of a command that has just been answered, or for two seconds at most. */
export function catchUp() {
  actedAt = performance.now();
  async function load() {
    await poll();
    await Promise.all(loadsInFlight);
    await Promise.all(loadsInFlight); // What was on its way before the command is loaded once more.
  }
  return Promise.race([load(), new Promise((resolve) => setTimeout(resolve, CATCH_UP_MS))]);
}

class Resource {
  value;
  error = null;
  loadedAt = null;
  isOfOtherAddress = false; // The last value stays in sight, dimmed, until that of the new address has come.

  #address;
  #version;
  #recoveries;
  #loading = null;
  #startedAt = -Infinity;
  #restUntil = 0;
  #retryMs = RETRY_MS;
  #staleSince = null;

  /** Whether the value has been out of date for long enough that the user should be told. */
  get isBehind() {
    return this.#staleSince !== null && performance.now() - this.#staleSince > BEHIND_MS;
  }

  want(address, version, load, isLasting) {
    if (address !== this.#address) {
      this.isOfOtherAddress = this.value !== undefined;
      this.error = null;
    }
    const isInDoubt = connection.recoveries !== this.#recoveries && (!isLasting || this.error);
    if (address !== this.#address || isInDoubt) this.invalidate();
    this.#address = address;
    this.#recoveries = connection.recoveries;
    if (this.isOfOtherAddress && !isLive()) this.#forget();
    if (version === this.#version) return;
    this.#staleSince ??= performance.now();
    const hasRested = performance.now() >= this.#restUntil || this.#startedAt <= actedAt;
    const isUnwatched = document.hidden && this.value !== undefined; // It catches up once the tab is shown.
    if (this.#loading || !hasRested || !isLive() || isUnwatched) return;
    const done = this.#load(version, load).finally(() => loadsInFlight.delete(done));
    loadsInFlight.add(done);
  }

  /** Have the next drawing load it again, whatever its version. */
  invalidate() {
    this.close();
    this.#version = Symbol("none");
    this.#restUntil = 0;
    this.#retryMs = RETRY_MS;
  }

  close() {
    this.#loading?.abort();
    this.#loading = null;
  }

  async #load(version, load) {
    this.#loading = new AbortController();
    this.#startedAt = performance.now();
    const { signal } = this.#loading;
    const show = (value) => {
      if (signal.aborted) return; // This is the late answer to a question that nobody asks any more.
      Object.assign(this, { value, error: null, isOfOtherAddress: false, loadedAt: Date.now() });
      redraw();
    };
    let failure = null;
    try {
      show(await load(this.#address, { signal, show, previous: this.isOfOtherAddress ? undefined : this.value }));
    } catch (error) {
      failure = error;
    }
    if (!signal.aborted) this.#finish(version, failure);
  }

  #finish(version, error) {
    const now = performance.now();
    this.#loading = null;
    this.#restUntil = now + Math.max(error ? this.#retryMs : 0, REST_RATIO * (now - this.#startedAt));
    this.#retryMs = error && !error.isFinal ? Math.min(2 * this.#retryMs, LONGEST_RETRY_MS) : RETRY_MS;
    this.error = error;
    if (error && (error.isFinal || this.isOfOtherAddress)) this.#forget();
    if (!error || error.isFinal) {
      this.#version = version;
      this.#staleSince = null;
    }
    redraw();
  }

  #forget() {
    this.value = undefined;
    this.isOfOtherAddress = false;
  }
}
