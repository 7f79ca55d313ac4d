// What an operator can do from the console. The gateway decides whether they may.

import { post } from "./api.js";
import { ask, field } from "./dialog.js";
import { h, update } from "./dom.js";
import { count, moment, pairs, plural, poolName } from "./format.js";
import { amount, badge, prose, units } from "./parts.js";

const CONFIRM_MS = 5000;
const MAX_NAMED = 8;
const HOUR_MS = 3_600_000;
const ORDERS = {
  pause: ["Pause", "The turn in progress finishes, and no round starts until someone resumes the goal."],
  resume: ["Resume", "The goal goes on. A budget or halt that stopped it still binds."],
  block: ["Block", "The goal stops, and the person at the harness is shown your reason."],
};

/** @param {string[]} names */
const some = (names) => names.slice(0, MAX_NAMED).join(", ") + (names.length > MAX_NAMED ? ", …" : "");

/** @param {Record<string, string>} labels */
export const reach = (labels) => pairs(labels).join(", ") || "the whole fleet";

/** @param {any} row @param {"pause" | "resume" | "block"} action */
export function order(row, action) {
  const [verb, meaning] = ORDERS[action];
  ask({
    title: `${verb} ${row.instance}/${row.session}`,
    verb,
    body: h("p", {}, meaning),
    async act({ id, reason }) {
      const { status, message } = await post("/orders", { id, reason, action, session: row.key, waitMs: CONFIRM_MS });
      return h(
        "p",
        {},
        badge({ done: "online", refused: "blocked" }[status] ?? "waiting", status),
        " ",
        prose(message),
      );
    },
  });
}

/** @param {any} pool */
export function grant(pool) {
  const names = { usd: "Dollars to add", tokens: "Tokens to add, such as 2M" };
  const lifetimes = [1, 4, 24].filter((hours) => Date.now() + hours * HOUR_MS < pool.resetsAt);
  const lasts = h(
    "select",
    { name: "forMs" },
    h("option", { value: "" }, `Until the window ends, on ${moment(pool.resetsAt)}`),
    lifetimes.map((hours) => h("option", { value: hours * HOUR_MS }, plural(hours, "hour"))),
  );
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
      units(pool).map((unit) => field(names[unit], unit, { required: units(pool).length === 1 })),
      h("label.field", {}, "Lasts", lasts),
    ],
    async act({ id, reason, usd, tokens, forMs }) {
      const body = { id, reason, budget: pool.budget, scope: pool.scope || null, forMs: Number(forMs) || null };
      const answer = await post("/grants", { ...body, usd: readDollars(usd), tokens: readTokens(tokens) });
      const added = units(pool)
        .filter((unit) => Number(answer.grant[unit]))
        .map((unit) => amount(answer.grant, unit));
      const granted = `Granted ${added.join(" and ")}, until ${moment(answer.grant.expires)}.`;
      return [granted, ...answer.notes].map((sentence) => h("p", {}, sentence));
    },
  });
}

/** @param {string} text */
function readDollars(text = "") {
  if (!text.trim()) return null;
  const match = /^\$? ?(\d{1,9}(\.\d{1,12})?)$/.exec(text.trim());
  if (!match) throw new Error("Write dollars like 50 or 12.50, with no separators.");
  return match[1];
}

/** @param {string} text */
function readTokens(text = "") {
  if (!text.trim()) return null;
  const match = /^(\d+|\d+(?:\.\d+)?(?= ?[kmb]))(?: ?([kmb]))?$/i.exec(text.trim());
  if (!match) throw new Error("Write tokens like 500000, 500k or 2M.");
  return Math.round(Number(match[1]) * ({ k: 1e3, m: 1e6, b: 1e9 }[match[2]?.toLowerCase()] ?? 1));
}

/** @param {string} text Pairs, apart by commas or spaces. A value may hold both. */
function readLabels(text) {
  const labels = {};
  for (const pair of text
    .trim()
    .split(/[\s,]+(?=[A-Za-z][\w.-]*\s*=)/)
    .filter(Boolean)) {
    const [, name, value] = /^([A-Za-z][\w.-]*)\s*=\s*(.+)$/.exec(pair) ?? [];
    if (!name) throw new Error("Write labels like team=payments, env=ci.");
    if (Object.hasOwn(labels, name)) throw new Error(`${name} is given twice. A halt takes one value for it.`);
    labels[name] = value;
  }
  return labels;
}

/** @param {any} me */
export function halt(me) {
  const preview = h("p.note.warn", { role: "status" });
  let typed = "";
  const show = async (text) => {
    typed = text;
    update(dialog.querySelector("[type=submit]"), text.trim() ? "Halt" : `Halt ${reach(me.labels)}`);
    let sentence;
    try {
      const { labels, online, offline, sessions } = await post("/halts/preview", { labels: readLabels(text) });
      const working = sessions
        ? `, with ${plural(sessions.running + sessions.waiting, "session")} running or waiting`
        : "";
      sentence = `Halts ${reach(labels)}: ${plural(online.length, "instance")} online and ${count(offline.length)} offline${working}.`;
    } catch (error) {
      sentence = error.message;
    }
    if (typed === text) update(preview, sentence);
  };
  const dialog = ask({
    title: "Halt",
    verb: "Halt",
    danger: true,
    body: [
      h("p", {}, "No new model call starts on instances with these labels, now or later, until the halt is released."),
      field("Labels, such as team=payments", "labels", { oninput: (event) => show(event.target.value) }),
      preview,
    ],
    async act({ id, reason, labels }) {
      const answer = await post("/halts", { id, reason, labels: readLabels(labels), waitMs: CONFIRM_MS });
      return [
        h("p", {}, `Halted ${reach(answer.halt.labels)}. ${confirmations(answer)}.`),
        answer.pending.length > 0 && h("p", {}, `Not yet confirmed: ${some(answer.pending)}`),
        answer.outOfReach.length > 0 &&
          h("p", {}, `Out of reach, and halted when they connect: ${some(answer.outOfReach)}`),
      ];
    },
  });
  show("");
}

/** @param {any} progress */
export const confirmations = ({ confirmed, matched }) =>
  `${count(confirmed.length)} of ${plural(matched, "instance")} confirmed`;

/** @param {any} standing */
export function release(standing) {
  ask({
    title: `Release the halt on ${reach(standing.labels)}`,
    verb: "Release",
    body: h("p", {}, "Goals that only this halt had stopped go on by themselves."),
    async act({ id, reason }) {
      const { stillHalting } = await post(`/halts/${encodeURIComponent(standing.id)}/release`, { id, reason });
      const others = stillHalting.map((other) => reach(other.labels));
      return h("p", {}, "Released.", others.length > 0 && ` Still halted: ${others.join("; ")}.`);
    },
  });
}
