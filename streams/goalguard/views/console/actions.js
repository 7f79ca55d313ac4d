// Granting, halting and releasing from the console. The gateway decides whether the operator may.

import { get, post } from "./api.js";
import { added } from "./deeds.js";
import { ask, field, following, previewing } from "./dialog.js";
import { h, update } from "./dom.js";
import { count, moment, pairs, plural, poolName } from "./format.js";
import { amount, units } from "./parts.js";
import { readDollars, readDuration, readLabels, readTokens } from "./typed.js";

export { order, orderMany } from "./orders.js";

const FIRST_WAIT_MS = 1000;
const MAX_NAMED = 8;
const LIFETIMES = ["1 hour", "4 hours", "24 hours", "7 days"];

/** @param {string[]} names */
const some = (names) => names.slice(0, MAX_NAMED).join(", ") + (names.length > MAX_NAMED ? ", …" : "");

/** @param {Record<string, string>} labels */
export const reach = (labels) => pairs(labels).join(", ") || "the whole fleet";

/** @param {any} pool */
export function grant(pool) {
  const terms = grantTerms(Object.fromEntries(units(pool).map((unit) => [unit, ""])), pool.resetsAt);
  ask({
    title: `Grant to ${poolName(pool)}`,
    verb: "Grant",
    body: [
      h(
        "p",
        {},
        `Spent: ${units(pool)
          .map((unit) => `${amount(pool.spent, unit)} of ${amount(pool.limit, unit)}`)
          .join(", ")}.`,
      ),
      terms.fields,
    ],
    async act(values) {
      const body = { id: values.id, budget: pool.budget, scope: pool.scope || null, ...terms.read(values) };
      return granted(await post("/grants", body));
    },
  });
}

/**
 * The fields for a grant's amount and lifetime, and how to read them.
 * @param {{usd?: string, tokens?: string}} amounts The units to ask for, each with what its field starts as.
 * @param {number} resetsAt
 */
export function grantTerms(amounts, resetsAt) {
  const names = { usd: "Dollars to add", tokens: "Tokens to add, such as 2M" };
  const required = Object.keys(amounts).length === 1;
  return {
    fields: [
      Object.entries(amounts).map(([unit, value]) => field(names[unit], unit, { value, required })),
      field("Lasts, such as 4 hours", "lasts", {
        list: "lifetimes",
        placeholder: `Until the reset, ${moment(resetsAt)}`,
      }),
      h(
        "datalist",
        { id: "lifetimes" },
        LIFETIMES.map((value) => h("option", { value })),
      ),
    ],
    /** @param {Record<string, string>} values */
    read: ({ reason, usd, tokens, lasts }) => ({
      reason,
      usd: readDollars(usd),
      tokens: readTokens(tokens),
      forMs: readDuration(lasts),
    }),
  };
}

/** @param {any} answer */
export const granted = (answer) => [
  h("p", {}, `Granted ${added(answer.grant)}, until ${moment(answer.grant.expires)}.`),
  standing(answer),
];

/** Where a change leaves the pool. A button stands for each command that the notes name. @param {any} effect */
export function standing({ notes, raisable }) {
  const raise = (pool) => (event) => {
    event.target.closest("dialog").close();
    grant(pool);
  };
  return [
    notes.filter((note) => !note.startsWith("To raise it:")).map((note) => h("p", {}, note)),
    raisable.map((pool) => h("p", {}, h("button", { onclick: raise(pool) }, `Grant to ${poolName(pool)}…`))),
  ];
}

/** @param {any} me @param {Record<string, string>} [chosen] The labels that the dialog starts with. */
export function halt(me, chosen = {}) {
  const preview = previewing(
    async ({ labels }) => {
      update(dialog.querySelector("[type=submit]"), labels.trim() ? "Halt" : `Halt ${reach(me.labels)}`);
      return post("/halts/preview", { labels: readLabels(labels) });
    },
    ({ labels, online, offline, sessions, warning }) => {
      if (warning) return warning;
      const working = sessions
        ? `, with ${plural(sessions.running + sessions.waiting, "session")} running or waiting`
        : "";
      return `Halts ${reach(labels)}: ${plural(online.length, "instance")} online and ${count(offline.length)} offline${working}.`;
    },
  );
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
      const first = await post("/halts", { id, reason, labels: readLabels(labels), waitMs: FIRST_WAIT_MS });
      const settled = (progress) => progress.confirmed.length === progress.matched;
      return following(first, halted, settled, () => get(`/halts/${encodeURIComponent(id)}`));
    },
  });
  preview.start(dialog);
}

/** @param {any} progress */
function halted(progress) {
  const { halt: made, pending, outOfReach, warning } = progress;
  if (!made.standing) return h("p", {}, "This halt has been released.");
  if (warning)
    return [
      h("p.note.bad", {}, h("b", {}, "Nothing has stopped."), ` ${warning}`),
      h(
        "p",
        {},
        `The halt on ${reach(made.labels)} binds only instances that connect later. Release it if it is a slip.`,
      ),
    ];
  return [
    h("p", {}, `Halted ${reach(made.labels)}. ${confirmations(progress)}.`),
    pending.length > 0 && h("p", {}, `Not yet confirmed: ${some(pending)}`),
    outOfReach.length > 0 && h("p", {}, `Out of reach, and halted when they connect: ${some(outOfReach)}`),
  ];
}

/** @param {any} progress */
export const confirmations = ({ confirmed, matched }) =>
  matched ? `${count(confirmed.length)} of ${plural(matched, "instance")} confirmed` : "Matches no instance";

/** @param {any} made */
export function release(made) {
  ask({
    title: `Release the halt on ${reach(made.labels)}`,
    verb: "Release",
    body: h("p", {}, "Goals that only this halt had stopped go on by themselves."),
    async act({ id, reason }) {
      const { stillHalting } = await post(`/halts/${encodeURIComponent(made.id)}/release`, { id, reason });
      const others = stillHalting.map((other) => reach(other.labels));
      return h("p", {}, "Released.", others.length > 0 && ` Still halted: ${others.join("; ")}.`);
    },
  });
}
