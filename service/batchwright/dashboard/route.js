// The URL's fragment holds all that says what is shown, as in #/jobs/JOB-000001?status=Failed&request=17.
// So Back, a reload and a link that is sent to a colleague all show the same thing.

import { url } from "./api.js";
import { keep, redraw } from "./screen.js";

/** Return the fragment's `path`, the `page` and `subject` that it names, and the `state` after its question mark. */
export function route() {
  const [path, ...query] = location.hash.slice(2).split("?");
  const [page, subject = ""] = path.split("/");
  const state = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { path, page, subject: decoded(subject), state };
}

export const state = () => route().state;

/** Change part of the state. An empty value removes its name. With `replace`, Back skips the state from before. */
export function setState(changes, { replace = false } = {}) {
  const { path, state } = route();
  const fragment = url(`#/${path}`, { ...state, ...changes });
  if (replace || fragment === location.hash) history.replaceState(null, "", fragment);
  else history.pushState(null, "", fragment);
  redraw();
}

/**
 * Return the function that closes the dialog which this name in the state keeps open. Call it at every drawing. Once
 * that dialog has gone, the function does nothing, so a late answer cannot close the next one.
 */
export function closing(name) {
  const opening = keepOpening(name);
  return () => {
    if (opening.isOpen) setState({ [name]: null }, { replace: true });
  };
}

/** Return an object that `isOpen` until the dialog which this name in the state keeps open has gone. */
export const keepOpening = (name) =>
  keep(`opening ${name} ${state()[name]}`, () => ({
    isOpen: true,
    close() {
      this.isOpen = false;
    },
  }));

export function openJob(id) {
  location.hash = `#/jobs/${id}`;
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
