// Developers' requests for more of a budget, and the grants in force.

import { grantTerms, granted, standing } from "./actions.js";
import { get, post } from "./api.js";
import { added, deed, rowButton, withView } from "./deeds.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { moment, poolName, someDollars } from "./format.js";
import { badge, href, nothing, panel } from "./parts.js";

/** The words whose tones these states take. @type {Record<string, string>} */
const LIKE = { pending: "waiting", active: "running", approved: "running" };

export const title = () => "Grants";

/** @param {Record<string, string>} params */
export async function load({ all }) {
  const [grants, requests] = await Promise.all([get("/grants", { all }), get("/requests", { all })]);
  return withView({ ...requests, ...grants });
}

/** @param {any} data @param {import("./main.js").Context} context */
export function draw({ grants, requests }, { params, mayAct }) {
  /** @param {string} text @param {string} all */
  const tab = (text, all) =>
    h("a.tab", { href: href("grants", { all }), "aria-current": (params.all ?? "") === all && "true" }, text);
  /** @param {any[]} rows @param {(row: any, mayAct: boolean) => Node} item @param {string} none */
  const list = (rows, item, none) =>
    rows.length ? h("ul.deeds", {}, ...rows.map((row) => item(row, mayAct))) : nothing(none);
  return [
    h("h1.unseen", {}, "Grants"),
    h("nav.tabs", { "aria-label": "Which" }, tab("Open and in force", ""), tab("Past ones too", "1")),
    panel("Requests", null, list(requests, requestItem, "None. A developer whom a budget stops can ask for more.")),
    panel("Grants", h("a", { href: href("budgets", {}) }, "Grant to a budget"), list(grants, grantItem, "None.")),
  ];
}

/** @param {any} row */
const headline = (row) => [
  h("b", {}, added(row)),
  " to ",
  h("a", { href: href("budgets", { budget: row.budget }) }, poolName(row)),
  " ",
  badge(LIKE[row.state] ?? "", row.state),
];

/** @param {any} row @param {boolean} mayAct */
function grantItem(row, mayAct) {
  const active = row.state === "active";
  const label = `Revoke ${added(row)} to ${poolName(row)}`;
  return deed(row.id, [headline(row), active && h("small", {}, ` until ${moment(row.expires)}`)], row, {
    buttons: mayAct && active && rowButton("Revoke…", label, () => revoke(row, label)),
  });
}

/** @param {any} row @param {boolean} mayAct */
function requestItem(row, mayAct) {
  const open = row.state === "pending";
  const what = `${added(row)} to ${poolName(row)}`;
  const who = h("a", { href: href("session", { key: row.session }) }, row.session.split("/", 2).join("/"));
  const answer = row.answeredBy && h("p", {}, h("small", {}, `${row.answeredBy} `), h("q", {}, row.answer));
  const shared =
    open && mayAct && !row.mayApprove && h("small", {}, "Others share this pool, so an admin must approve.");
  const buttons = [
    row.mayApprove && rowButton("Approve…", `Approve ${what}`, () => approve(row)),
    rowButton("Decline…", `Decline ${what}`, () => decline(row)),
  ];
  return deed(row.id, headline(row), { ...row, who }, { more: answer || shared, buttons: mayAct && open && buttons });
}

/** @param {any} row @param {string} heading */
function revoke(row, heading) {
  ask({
    title: heading,
    verb: "Revoke",
    danger: true,
    body: h("p", {}, "The limit falls back at once. What was spent stays spent, so goals may be blocked."),
    async act({ id, reason }) {
      const answer = await post(`/grants/${encodeURIComponent(row.id)}/revoke`, { id, reason });
      return [h("p", {}, "Revoked."), standing(answer)];
    },
  });
}

/** @param {any} row */
function approve(row) {
  const asked = someDollars(row.usd) ? { usd: row.usd } : { tokens: String(row.tokens) };
  const terms = grantTerms(asked, row.expires);
  ask({
    title: `Approve more for ${poolName(row)}`,
    verb: "Approve",
    body: [h("p", {}, "The grant is to the pool, so every goal that only this budget blocks goes on."), terms.fields],
    reason: row.reason,
    act: async (values) => granted(await post(`/requests/${encodeURIComponent(row.id)}/approve`, terms.read(values))),
  });
}

/** @param {any} row */
function decline(row) {
  ask({
    title: `Decline ${added(row)} to ${poolName(row)}`,
    verb: "Decline",
    body: h("p", {}, "The goal stays blocked, and the developer is shown your reason."),
    async act({ reason }) {
      await post(`/requests/${encodeURIComponent(row.id)}/decline`, { reason });
      return h("p", {}, "Declined.");
    },
  });
}
