// Asks for a reason, acts once, and says what came of it.

import { h, update } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

/** @param {string} label @param {string} name @param {import("./dom.js").Attributes} attributes */
export const field = (label, name, attributes = {}) =>
  h("label.field", {}, label, h("input", { name, autocomplete: "off", ...attributes }));

/**
 * @param {object} options
 * @param {string} options.title
 * @param {string} options.verb
 * @param {Child} options.body
 * @param {(values: Record<string, string>) => Promise<Child>} options.act Gets the fields, `reason` and `id`.
 * @param {boolean} [options.danger]
 * @returns {HTMLDialogElement}
 */
export function ask({ title, verb, body, act, danger = false }) {
  // One id for all attempts, so that trying again after a lost answer does not act twice.
  const id = `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;
  const problem = h("p.problem", { role: "alert" });
  const heading = h("h2", { id: "dialog-title" }, title);
  const submit = h(danger ? "button.danger" : "button.primary", { type: "submit" }, verb);
  const close = (text) => h("button", { type: "button", onclick: () => dialog.close() }, text);
  let busy = false;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    const label = submit.textContent;
    update(problem);
    update(submit, "Working…");
    try {
      const outcome = await act({ ...Object.fromEntries(new FormData(event.target)), id });
      const done = close("Close");
      dialog.replaceChildren(heading, h("div.outcome", { role: "status" }, outcome), h("div.buttons", {}, done));
      done.focus();
      dispatchEvent(new Event("acted"));
    } catch (error) {
      update(problem, error.message);
      update(submit, label);
      busy = false;
    }
  };
  const reason = field("Reason, for the audit log", "reason", { required: true, maxlength: 500 });
  const form = h("form", { onsubmit }, body, reason, problem, h("div.buttons", {}, close("Cancel"), submit));
  const dialog = h("dialog", { "aria-labelledby": heading.id }, heading, form);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
