// The policy in force, and its history, from which an admin can put an earlier version back.

import { get, post } from "./api.js";
import { deed, rowButton, withView } from "./deeds.js";
import { ask, notSent, told } from "./dialog.js";
import { h, update } from "./dom.js";
import { badge, nothing, pager, panel, prose } from "./parts.js";

export const title = () => "Policy";

/** @param {Record<string, string>} params */
export async function load({ before }) {
  const [inForce, history] = await Promise.all([get("/policy", {}), get("/policy/history", { before })]);
  return withView({ ...history, inForce });
}

/** @param {any} data @param {import("./main.js").Context} context */
export function draw({ inForce, versions, more }, { params, me }) {
  const admin = me?.role === "admin";
  return [
    h(
      "header.heading",
      {},
      h("h1", {}, `Policy, version ${inForce.version}`),
      admin && inForce.version > 1 && h("button", { onclick: () => rollback(null) }, "Roll back…"),
    ),
    h(
      "div.policy",
      {},
      panel(
        "History",
        null,
        h("ol.deeds", {}, ...versions.map((/** @type {any} */ row) => version(row, inForce.version, admin))),
        pager("policy", params, more && versions.at(-1).version),
      ),
      panel(
        "In force",
        inForce.text === null && h("span", {}, "the part that binds your labels"),
        h("pre", { tabindex: 0 }, inForce.text ?? inForce.outline.join("\n")),
      ),
    ),
  ];
}

/** @param {any} row @param {number} latest @param {boolean} admin */
function version(row, latest, admin) {
  const what = [
    h("b", {}, `Version ${row.version}`),
    row.restores && `, which put version ${row.restores} back`,
    row.version === latest && [" ", badge("running", "in force")],
  ];
  const button = rowButton("Put back…", `Put version ${row.version} back`, () => rollback(row.version));
  return deed(String(row.version), what, row, {
    more: changes(row.changes),
    buttons: admin && row.version !== latest && button,
  });
}

/** @param {{key: string, before: string | null, after: string | null}[]} rows */
function changes(rows) {
  if (!rows.length) return h("small", {}, "No setting differs.");
  const items = rows.map(({ key, before, after }) =>
    h("li", {}, h("code", {}, `${key} `, before && [h("del", {}, before), " "], after && h("ins", {}, after))),
  );
  return h("ul.changes", {}, ...items);
}

/** @param {any} preview */
function foreseen({ version: latest, to, changes: rows, impact, warning }) {
  return [
    h("p", {}, `Puts version ${to} back, in place of version ${latest}.`),
    changes(rows),
    impact && h(impact.stops.total + impact.stopsWithoutGoal.total ? "div.note.bad" : "div.note.calm", {}, told(impact)),
    warning && h("p.note.warn", {}, prose(warning)),
  ];
}

/** @param {number | null} to Null is the previous version. */
function rollback(to) {
  const box = h("div.outcome", { role: "status" }, nothing("Working out what would change…"));
  const previewed = post("/policy/preview", { to });
  previewed.then(
    (preview) => update(box, foreseen(preview)),
    (error) => update(box, h("p.problem", {}, prose(error.message))),
  );
  ask({
    title: "Roll the policy back",
    verb: "Roll back",
    danger: true,
    body: box,
    async act({ id, reason }) {
      // It is refused if somebody has applied a policy since, which this would undo unseen.
      const preview = await previewed.catch(notSent);
      const now = await post("/policy/rollback", { id, reason, to: preview.to, replaces: preview.version });
      if (now.version === preview.version) return h("p", {}, "Nothing was changed: that text is in force.");
      return [
        h("p", {}, `The settings of version ${preview.to} are in force, as version ${now.version}.`),
        h("p", {}, "Goals that only the withdrawn limits had blocked go on, unless somebody has touched them."),
      ];
    },
  });
}
