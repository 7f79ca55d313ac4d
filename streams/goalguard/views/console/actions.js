// Granting, halting and releasing from the console. The gateway decides whether the operator may.

import { get, post } from "./api.js";
import { ask, field, following, previewing, told } from "./dialog.js";
import { h, update } from "./dom.js";
import { moment, pairs, poolName } from "./format.js";
import { amount, units } from "./parts.js";

export { order, orderMany } from "./orders.js";

const FIRST_WAIT_MS = 1000;
const LIFETIMES = ["1 hour", "4 hours", "24 hours", "7 days"];

/** @param {Record<string, string>} labels */
export const reach = (labels) => pairs(labels).join(", ") || "the whole fleet";

/** @param {any} pool */
export function grant(pool) {
  const spent = units(pool).map((unit) => `${amount(pool.spent, unit)} of ${amount(pool.limit, unit)}`);
  askToGrant(
    { title: `Grant to ${poolName(pool)}`, verb: "Grant", intro: `Spent: ${spent.join(", ")}.` },
    pool,
    Object.fromEntries(units(pool).map((unit) => [unit, ""])),
    ({ id, ...terms }) => post("/grants", { id, budget: pool.budget, scope: pool.scope || null, ...terms }),
  );
}

/**
 * The dialog for a grant's amount and lifetime. They are sent as they were typed, for the gateway to read.
 * @param {{title: string, verb: string, intro: string, reason?: string}} words
 * @param {{budget: string, scope: string, resetsAt: number}} pool
 * @param {{usd?: string, tokens?: string}} amounts The units to ask for, each with what an empty field stands for.
 * @param {(terms: {id: string, reason: string, typed: object}) => Promise<any>} send
 */
export function askToGrant({ intro, ...words }, { budget, scope, resetsAt }, amounts, send) {
  const names = { usd: "Dollars to add", tokens: "Tokens to add, such as 2M" };
  const ceiling = previewing(() => get("/grants/ceiling", { budget, scope }));
  const dialog = ask({
    ...words,
    body: [
      h("p", {}, intro),
      ceiling.element,
      Object.entries(amounts).map(([unit, placeholder]) => field(names[unit], unit, { placeholder })),
      field("Lasts, such as 4 hours", "lasts", { list: "lifetimes", placeholder: `Until the reset, ${moment(resetsAt)}` }),
      h(
        "datalist",
        { id: "lifetimes" },
        LIFETIMES.map((value) => h("option", { value })),
      ),
    ],
    act: async ({ id, reason, ...typed }) => effect(await send({ id, reason, typed })),
  });
  ceiling.start(dialog);
}

/** What a change to a pool did, with a button for each other pool that still blocks. @param {any} answer */
export function effect(answer) {
  const raise = (pool) => (event) => {
    event.target.closest("dialog").close();
    grant(pool);
  };
  const button = (pool) => h("p", {}, h("button", { onclick: raise(pool) }, `Grant to ${poolName(pool)}…`));
  return [told(answer), answer.raisable.map(button)];
}

/** @param {any} me @param {Record<string, string>} [chosen] The labels that the dialog starts with. */
export function halt(me, chosen = {}) {
  const preview = previewing(({ labels }) => {
    update(dialog.querySelector("[type=submit]"), labels.trim() ? "Halt" : `Halt ${reach(me.labels)}`);
    return post("/halts/preview", { labels });
  });
  const dialog = ask({
    title: "Halt",
    verb: "Halt",
    danger: true,
    body: [
      h("p", {}, "No new model call starts on instances with these labels, now or later, until the halt is released."),
      field("Labels, such as team=payments", "labels", { value: pairs(chosen).join(", "), oninput: preview.oninput }),
      preview.element,
    ],
    async act({ id, reason, labels }) {
      const first = await post("/halts", { id, reason, labels, waitMs: FIRST_WAIT_MS });
      const settled = (progress) => progress.confirmed.length === progress.matched;
      return following(first, settled, () => get(`/halts/${encodeURIComponent(id)}`));
    },
  });
  preview.start(dialog);
}

/** @param {any} made */
export function release(made) {
  ask({
    title: `Release the halt on ${reach(made.labels)}`,
    verb: "Release",
    body: h("p", {}, "Goals that only this halt had stopped go on by themselves."),
    act: async ({ id, reason }) => told(await post(`/halts/${encodeURIComponent(made.id)}/release`, { id, reason })),
  });
}
