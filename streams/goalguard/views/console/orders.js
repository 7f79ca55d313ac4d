// Pausing, resuming and blocking goals: one session's, or all that a selection takes.

import { get, post } from "./api.js";
import { ask, field, following, previewing } from "./dialog.js";
import { h } from "./dom.js";
import { count, pairs, plural } from "./format.js";
import { badge } from "./parts.js";
import { readLabels } from "./typed.js";

/** @typedef {"pause" | "resume" | "block"} Action */

const FIRST_WAIT_MS = 1000;
const MAX_EXPLAINED = 8;
const ORDERS = {
  pause: ["Pause", "The turn in progress finishes, and no round starts until someone resumes the goal."],
  resume: ["Resume", "The goal goes on. A budget or halt that stopped it still binds."],
  block: ["Block", "The goal stops until someone resumes it, and the person at the harness is shown your reason."],
};
/** The words whose tones these outcomes take. @type {Record<string, string>} */
const LIKE = { done: "online", refused: "blocked" };

/** @param {any} row @param {Action} action */
export function order(row, action) {
  const [verb, meaning] = ORDERS[action];
  ask({
    title: `${verb} ${row.instance}/${row.session}`,
    verb,
    body: h("p", {}, meaning),
    async act({ id, reason }) {
      const outcome = await post("/orders", { id, reason, action, session: row.key, waitMs: FIRST_WAIT_MS });
      return outcomes({ id, orders: [outcome] });
    },
  });
}

/** @param {Action} action @param {{labels?: Record<string, string>, code?: string}} selection What it starts with. */
export function orderMany(action, { labels = {}, code = "" } = {}) {
  const [verb, meaning] = ORDERS[action];
  const preview = previewing(async (values) => {
    const selection = { action, labels: readLabels(values.labels), code: values.code.trim() || null };
    return post("/orders/preview", selection);
  }, selected);
  const dialog = ask({
    title: `${verb} many goals`,
    verb,
    danger: action !== "resume",
    body: [
      h("p", {}, meaning),
      field("Labels, such as team=payments", "labels", { value: pairs(labels).join(", "), oninput: preview.oninput }),
      field("Code, such as cost-budget", "code", { value: code, oninput: preview.oninput }),
      preview.element,
    ],
    async act({ id, reason }) {
      const { sessions, warning } = await preview.latest();
      if (!sessions.length) throw new Error(warning);
      return outcomes(await post("/orders/many", { id, reason, action, sessions, waitMs: FIRST_WAIT_MS }));
    },
  });
  preview.start(dialog);
}

/** For a list of sessions. Its label filter is what the selection starts with. @param {import("./main.js").Context} context */
export function orderButtons({ mayAct, params }) {
  const filter = `${params.label ?? ""} ${params.q ?? ""}`;
  const labels = Object.fromEntries(
    [...filter.matchAll(/([A-Za-z][\w.-]*)=(\S+)/g)].map(([, name, value]) => [name, value]),
  );
  /** @param {Action} action */
  const button = (action) =>
    h("button.small", { onclick: () => orderMany(action, { labels }) }, `${ORDERS[action][0]} many…`);
  return mayAct && h("div.buttons", {}, button("pause"), button("resume"), button("block"));
}

/** @param {Record<string, number>} counts */
const counted = (counts) =>
  Object.entries(counts)
    .map(([name, number]) => `${count(number)} ${name}`)
    .join(", ");

/** @param {any} preview */
function selected({ total, sessions, teams, codes, warning, note, view }) {
  if (warning) return `${warning} ${note ?? ""}`;
  const rest = total > sessions.length ? ` One order takes the first ${count(sessions.length)}.` : "";
  return `${plural(total, "goal")}. By team: ${counted(teams)}. By code: ${counted(codes)}.${rest} ${note ?? ""} ${view.message ?? ""}`;
}

/** @param {{id: string, orders: any[]}} first */
function outcomes(first) {
  /** @param {any} outcome */
  const line = ({ status, message }) => h("p", {}, badge(LIKE[status] ?? "waiting", status), " ", message);
  /** @param {{orders: any[]}} answer */
  const draw = ({ orders }) => {
    if (orders.length === 1) return line(orders[0]);
    const others = orders.filter(({ status }) => status !== "done");
    return [
      h("p", {}, `${count(orders.length - others.length)} of ${plural(orders.length, "goal")} confirmed.`),
      others
        .filter(({ status }) => status !== "pending")
        .slice(0, MAX_EXPLAINED)
        .map(line),
    ];
  };
  /** @param {{orders: any[]}} answer */
  const settled = ({ orders }) => orders.every(({ status }) => status in LIKE);
  return following(first, draw, settled, () => get(`/orders/${encodeURIComponent(first.id)}`, {}));
}
