// Pausing, resuming and blocking goals: one session's, or all that a selection takes.

import { get, post } from "./api.js";
import { ask, field, following, previewing } from "./dialog.js";
import { h } from "./dom.js";
import { searchText } from "./parts.js";

/** @typedef {"pause" | "resume" | "block"} Action */

const FIRST_WAIT_MS = 1000;
const ORDERS = {
  pause: ["Pause", "The turn in progress finishes, and no round starts until someone resumes the goal."],
  resume: ["Resume", "The goal goes on. A budget or halt that stopped it still binds."],
  block: ["Block", "The goal stops until someone resumes it, and the person at the harness is shown your reason."],
};

/** @param {any} row @param {Action} action */
export function order(row, action) {
  askToOrder(action, `${row.instance}/${row.session}`, () => [], () => ({ session: row.key }));
}

/** @param {Action} action @param {Record<string, any>} filters Those of a list of sessions, which it starts with. */
export function orderMany(action, filters) {
  const { state } = filters;
  askToOrder(
    action,
    state ? `many ${state} goals` : "many goals",
    (oninput) => [
      field("Labels or words, such as team=payments", "q", { value: searchText(filters), maxlength: 300, oninput }),
      field("Code, such as cost-budget", "code", { oninput }),
    ],
    ({ q, code }) => ({ state, q, code: code.trim() || null }),
  );
}

/**
 * The order goes to the very goals that its preview showed, at the revisions that it showed.
 * @param {Action} action
 * @param {string} whom
 * @param {(oninput: Function) => import("./dom.js").Child} fields
 * @param {(values: Record<string, string>) => object} select
 */
function askToOrder(action, whom, fields, select) {
  const [verb, meaning] = ORDERS[action];
  const preview = previewing((values) => post("/orders/preview", { action, ...select(values) }));
  const dialog = ask({
    title: `${verb} ${whom}`,
    verb,
    danger: action !== "resume",
    body: [h("p", {}, meaning), fields(preview.oninput), preview.element],
    async act(values) {
      const { id, reason } = values;
      const { sessions, revisions, warning } = await preview.latest();
      if (!sessions.length) throw new Error(warning);
      const shown = { sessions, revisions, selection: { action, ...select(values) } };
      const first = await post("/orders/many", { id, reason, action, ...shown, waitMs: FIRST_WAIT_MS });
      /** @param {{orders: any[]}} answer */
      const settled = ({ orders }) => orders.every(({ status }) => ["done", "refused"].includes(status));
      return following(first, settled, () => get(`/orders/${encodeURIComponent(id)}`, {}));
    },
  });
  preview.start(dialog);
}

/** For a list of sessions. @param {import("./main.js").Context} context */
export function orderButtons({ mayAct, params }) {
  /** @param {Action} action */
  const button = (action) =>
    h("button.small", { onclick: () => orderMany(action, params) }, `${ORDERS[action][0]} many…`);
  return mayAct && h("div.buttons", {}, button("pause"), button("resume"), button("block"));
}
