// Developers' requests for more of a budget, and the grants in force.

import { askToGrant, effect } from "./actions.js";
import { get, post } from "./api.js";
import { deed, rowButton, withView } from "./deeds.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { moment, someDollars } from "./format.js";
import { badge, href, nothing, panel, tabs } from "./parts.js";

/** The words whose tones these states take. @type {Record<string, string>} */
const LIKE = { pending: "waiting", active: "running", approved: "running" };
/** @type {[string, string][]} */
const WHICH = [["", "Open and in force"], ["1", "Past ones too"]];

export const title = () => "Grants";

/** @param {Record<string, string>} params */
export async function load({ all }) {
  const [grants, requests] = await Promise.all([get("/grants", { all }), get("/requests", { all })]);
  return withView({ ...requests, ...grants });
}

/** @param {any} data @param {import("./main.js").Context} context */
export function draw({ grants, requests }, { params, mayAct }) {
  /** @param {any[]} rows @param {(row: any, mayAct: boolean) => Node} item @param {string} none */
  const list = (rows, item, none) =>
    rows.length ? h("ul.deeds", {}, ...rows.map((row) => item(row, mayAct))) : nothing(none);
  return [
    h("h1.unseen", {}, "Grants"),
    tabs("Which", WHICH, params.all, (all) => href("grants", { all })),
    panel("Requests", null, list(requests, requestItem, "None. A developer whom a budget stops can ask for more.")),
    panel(
      "Grants",
      mayAct && h("a", { href: href("budgets", {}) }, "Grant to a budget"),
      list(grants, grantItem, "None. A lead or an admin can add to a pool on the Budgets page."),
    ),
  ];
}

/** @param {any} row */
const headline = (row) => [
  h("b", {}, row.amount),
  " to ",
  h("a", { href: href("budgets", { budget: row.budget }) }, row.poolName),
  " ",
  badge(LIKE[row.state] ?? "", row.state),
];

/** @param {string} who @param {string} reason */
const answer = (who, reason) => h("p", {}, h("small", {}, `${who} `), h("q", {}, reason));

/** @param {any} row @param {boolean} mayAct */
function grantItem(row, mayAct) {
  const active = row.state === "active";
  const label = `Revoke ${row.amount} to ${row.poolName}`;
  return deed(row.id, [headline(row), active && h("small", {}, ` until ${moment(row.expires)}`)], row, {
    more: row.revokedBy && answer(`Revoked by ${row.revokedBy}`, row.revokedBecause),
    buttons: mayAct && active && rowButton("Revoke…", label, () => revoke(row, label)),
  });
}

/** @param {any} row @param {boolean} mayAct */
function requestItem(row, mayAct) {
  const open = row.state === "pending";
  const what = `${row.amount} to ${row.poolName}`;
  const who = h("a", { href: href("session", { key: row.session }) }, row.session.split("/", 2).join("/"));
  const answered = row.answeredBy && answer(row.answeredBy, row.answer);
  const shared =
    open && mayAct && !row.mayApprove && h("small", {}, "Others share this pool, so an admin must approve.");
  const buttons = [
    row.mayApprove && rowButton("Approve…", `Approve ${what}`, () => approve(row)),
    rowButton("Decline…", `Decline ${what}`, () => decline(row)),
  ];
  return deed(row.id, headline(row), { ...row, who }, { more: answered || shared, buttons: mayAct && open && buttons });
}

/** @param {any} row @param {string} heading */
function revoke(row, heading) {
  ask({
    title: heading,
    verb: "Revoke",
    danger: true,
    body: h("p", {}, "The limit falls back at once. What was spent stays spent, so goals may be blocked."),
    act: async ({ id, reason }) => effect(await post(`/grants/${encodeURIComponent(row.id)}/revoke`, { id, reason })),
  });
}

/** @param {any} row */
function approve(row) {
  const intro = "The grant is to the pool, so every goal that only this budget blocks goes on.";
  askToGrant(
    { title: `Approve more for ${row.poolName}`, verb: "Approve", intro, reason: row.reason },
    { ...row, resetsAt: row.expires },
    { [someDollars(row.usd) ? "usd" : "tokens"]: `As asked, ${row.amount}` },
    ({ reason, typed }) => post(`/requests/${encodeURIComponent(row.id)}/approve`, { reason, typed }),
  );
}

/** @param {any} row */
function decline(row) {
  ask({
    title: `Decline ${row.amount} to ${row.poolName}`,
    verb: "Decline",
    body: h("p", {}, "The goal stays blocked, and the developer is shown your reason."),
    async act({ reason }) {
      const request = await post(`/requests/${encodeURIComponent(row.id)}/decline`, { reason });
      return answer(`Declined by ${request.answeredBy}`, request.answer);
    },
  });
}
