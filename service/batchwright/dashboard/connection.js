// Owns the connection to the service: who is signed in, where the ledger ends, and how fresh that knowledge is.
//
// It polls, and opens no stream. A browser allows six connections to a host across all of its tabs, so a stream for
// each tab would use them up. A poll that times out also shows up a frozen service, which a silent stream does not.

import { get, send, url } from "./api.js";

const POLL_MS = 500;
const IDLE_POLL_MS = 5000; // This is for a tab that is hidden or signed out.
const TIMEOUT_MS = 4000;
const LONG_GAP_MS = 2000; // In a longer gap between answers, the service may have been restarted unnoticed.
const NOBODY = { name: null, role: null };

export const connection = {
  session: null, // This is null until the service has first answered.
  sessionHasEnded: false,
  head: null, // The position and hash of the ledger's last event.
  problem: null, // Why the last poll failed.
  heardAt: null,
  recoveries: 0, // This counts the outages that have ended. Everything is loaded again after each.
  returns: 0, // This counts the times that the user has come back to the window, perhaps from editing code.
  generation: 0, // This changes when all that was loaded is void: the user or the ledger is another one.
};

export const isLive = () => connection.problem === null;
export const canAct = () => ["operator", "admin"].includes(connection.session?.role);

const otherTabs = new BroadcastChannel("batchwright session");
let onChange;
let timer;
let latestPoll = 0;
let isSessionInDoubt = true;

/** Start polling, and call `listener` after each poll. */
export function connect(listener) {
  onChange = listener;
  otherTabs.onmessage = checkSession;
  document.addEventListener("visibilitychange", () => document.hidden || checkSession());
  addEventListener("focus", () => connection.returns++);
  poll();
}

export async function signIn(token) {
  await send("POST", "session", { token });
  otherTabs.postMessage("changed");
  await checkSession();
}

export async function signOut() {
  await send("DELETE", "session");
  otherTabs.postMessage("changed");
  setSession(NOBODY);
  connection.sessionHasEnded = false;
  await checkSession();
}

function checkSession() {
  isSessionInDoubt = true;
  return poll();
}

/** Ask the service now. The answer to any earlier poll that is still on its way is dropped. */
export async function poll() {
  clearTimeout(timer);
  const thisPoll = ++latestPoll;
  const answer = await ask().catch((error) => (error.status === 401 ? { session: NOBODY } : { error }));
  if (thisPoll !== latestPoll) return;
  if (answer.error) connection.problem = answer.error.message;
  else accept(answer);
  const isIdle = document.hidden || (isLive() && !connection.session.role);
  timer = setTimeout(poll, isIdle ? IDLE_POLL_MS : POLL_MS);
  onChange();
}

async function ask() {
  const needsSession = isSessionInDoubt || !connection.session.role;
  const session = needsSession ? await get("session", { timeoutMs: TIMEOUT_MS }) : connection.session;
  if (!session.role) return { session };
  const head = await get("v1/head", { timeoutMs: TIMEOUT_MS });
  return { session, head, isOtherLedger: await isOtherLedger(head) };
}

/** Tell whether the last event that was seen is gone, as it is after a restore, which uses positions again. */
async function isOtherLedger(head) {
  const seen = connection.head;
  if (!seen || seen.hash === head.hash) return false;
  if (head.position <= seen.position) return true;
  if (isLive() && Date.now() - connection.heardAt < LONG_GAP_MS) return false;
  try {
    const { items } = await get(url("v1/events", { after: seen.position - 1, limit: 1 }), { timeoutMs: TIMEOUT_MS });
    return items[0]?.hash !== seen.hash;
  } catch (error) {
    if (error.status === 410) return true; // The event has been pruned.
    throw error;
  }
}

function accept({ session, head = null, isOtherLedger }) {
  if (!isLive()) connection.recoveries++;
  if (isOtherLedger) connection.generation++;
  setSession(session);
  isSessionInDoubt = false;
  Object.assign(connection, { head, problem: null, heardAt: Date.now() });
}

function setSession(session) {
  const before = connection.session ?? NOBODY;
  connection.session = session;
  if (session.name === before.name && session.role === before.role) return;
  connection.sessionHasEnded = !session.role;
  connection.generation++;
}
