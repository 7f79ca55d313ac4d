// Asks for a reason, acts once, and says what came of it.

import { signedIn } from "./api.js";
import { h, update } from "./dom.js";
import { prose } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

const ATTEMPTS = 3;
const PAUSE_MS = 1000;

const pause = () => new Promise((resolve) => setTimeout(resolve, PAUSE_MS));

/** @param {string} label @param {string} name @param {import("./dom.js").Attributes} attributes */
export const field = (label, name, attributes = {}) =>
  h("label.field", {}, label, h("input", { name, autocomplete: "off", ...attributes }));

/** The gateway's own words for what an action would do or has done. @param {{message: string}} answer */
export const told = ({ message }) => message && h("p.told", {}, prose(message));

/**
 * @param {object} options
 * @param {string} options.title
 * @param {string} options.verb
 * @param {Child} options.body
 * @param {(values: Record<string, string>) => Promise<Child>} options.act Gets the fields, `reason` and `id`.
 * @param {boolean} [options.danger]
 * @param {string} [options.reason] What that field starts as.
 * @returns {HTMLDialogElement}
 */
export function ask({ title, verb, body, act, danger = false, reason }) {
  // One id for all attempts, so that trying again after a lost answer does not act twice.
  const id = `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;
  const problem = h("p.problem", { role: "alert" });
  const heading = h("h2", { id: "dialog-title" }, title);
  const submit = h(danger ? "button.danger" : "button.primary", { type: "submit" }, verb);
  const cancel = () => {
    if (busy) update(problem, "It has been sent, so it cannot be cancelled. What comes of it is shown here.");
    else dialog.close();
  };
  // Escape or Back may have closed the dialog while the request was on its way, and the outcome must still be seen.
  const show = () => {
    if (dialog.open || !signedIn()) return;
    document.body.append(dialog);
    dialog.showModal();
  };
  let busy = false;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    const label = submit.textContent;
    const values = { ...Object.fromEntries(new FormData(event.target)), id };
    update(problem);
    update(submit, "Working…");
    try {
      const outcome = await persist(() => act(values));
      const done = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
      dialog.replaceChildren(heading, h("div.outcome", { role: "status" }, outcome), h("div.buttons", {}, done));
      show();
      done.focus();
    } catch (error) {
      const unknown = `No answer came, so this may or may not have been done. Press ${label} again: it acts only once.`;
      update(problem, error.status === 0 ? unknown : prose(error.message));
      update(submit, label);
      show();
      busy = false;
    }
    dispatchEvent(new Event("acted"));
  };
  const why = field("Reason, for the audit log", "reason", { required: true, maxlength: 500, value: reason });
  const buttons = h("div.buttons", {}, h("button", { type: "button", onclick: cancel }, "Cancel"), submit);
  const dialog = h(
    "dialog",
    { "aria-labelledby": heading.id },
    heading,
    h("form", { onsubmit }, body, why, problem, buttons),
  );
  dialog.addEventListener("close", () => dialog.open || dialog.remove());
  show();
  return dialog;
}

/** For a failed preview, which must not pass for an action whose answer was lost. @param {Error} error */
export function notSent(error) {
  throw new Error(`${error.message} Nothing was changed.`);
}

/** Sends again when the answer is lost, which tells what came of the first attempt. @param {() => Promise<any>} send */
async function persist(send) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await send();
    } catch (error) {
      if (error.status !== 0 || attempt === ATTEMPTS) throw error;
    }
    await pause();
  }
}

/**
 * An outcome that keeps itself up to date, until it has settled or its dialog is closed.
 * @param {any} answer
 * @param {(answer: any) => boolean} settled
 * @param {() => Promise<any>} reload
 */
export function following(answer, settled, reload) {
  const element = h("div.outcome", {}, told(answer));
  (async () => {
    while (!settled(answer)) {
      await pause();
      if (!element.isConnected) return;
      try {
        answer = await reload();
        update(element, told(answer));
      } catch (error) {
        update(element, told(answer), h("p.problem", {}, "This may be out of date. ", prose(error.message)));
      }
    }
  })();
  return element;
}

/**
 * A note that says what the dialog's fields select, as they are typed.
 * @param {(values: Record<string, string>) => Promise<any>} load
 */
export function previewing(load) {
  const element = h("div.note.warn", { role: "status" });
  let latest;
  const refresh = async (form) => {
    const mine = (latest = load(Object.fromEntries(new FormData(form))));
    const sentence = await mine.then(told, (error) => prose(error.message));
    if (mine === latest) update(element, sentence);
  };
  return {
    element,
    oninput: (/** @type {any} */ event) => refresh(event.target.form),
    start: (/** @type {HTMLDialogElement} */ dialog) => refresh(dialog.querySelector("form")),
    /** @returns {Promise<any>} */
    latest: () => latest.catch(notSent),
  };
}

// A dialog is about the page under it, and its figures are for the token that read them.
for (const name of ["hashchange", "signed-out"]) {
  addEventListener(name, () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close()));
}
