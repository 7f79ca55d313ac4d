// Who did what, when and why.

import { get } from "./api.js";
import { deed, withView } from "./deeds.js";
import { h } from "./dom.js";
import { reportLink } from "./incident.js";
import { href, nothing, pager, searchBox, tabs } from "./parts.js";

const KINDS = ["policy", "halt", "grant", "correction", "request", "order", "token"];
const NO_ENTRY = "No entry matches. Try fewer words, or a longer period.";
const HOUR_MS = 3_600_000;
const PERIODS = { "": "Any time", 1: "Last hour", 24: "Last day", 168: "Last week", 720: "Last 30 days" };

export const title = () => "Audit log";

/** @param {Record<string, string>} params */
export async function load({ kind, who, q, before, hours }) {
  const since = Number(hours) > 0 && Math.max(Math.round(Date.now() - Number(hours) * HOUR_MS), 0);
  return withView(await get("/audit", { kind, who, q, before, since, limit: 50 }));
}

/** @param {any} data @param {import("./main.js").Context} context */
export function draw({ entries, more }, { params, refine, me }) {
  const filters = { ...params, before: "" };
  const kinds = KINDS.filter((kind) => kind !== "token" || me?.role === "admin");
  /** @type {[string, string][]} */
  const choices = ["", ...kinds].map((kind) => [kind, kind || "all"]);
  /** @param {string} name */
  const filterBy = (name) => (/** @type {any} */ event) => refine({ ...filters, [name]: event.target.value });
  const periods = Object.entries(PERIODS).toSorted(([a], [b]) => Number(a) - Number(b));
  return [
    h("h1.unseen", {}, "Audit log"),
    h(
      "div.filters",
      {},
      tabs("Kinds", choices, params.kind, (kind) => href("audit", { ...filters, kind })),
      h(
        "div.choices",
        {},
        h(
          "select",
          { "aria-label": "When", oninput: filterBy("hours") },
          periods.map(([value, name]) => h("option", { value, selected: (params.hours ?? "") === value }, name)),
        ),
        searchBox("Who", params.who, filterBy("who"), {}),
        searchBox("Search", params.q, filterBy("q"), { id: "search" }),
      ),
    ),
    h("section.panel", {}, entries.length ? h("ol.deeds", {}, entries.map(entry)) : nothing(NO_ENTRY)),
    pager("audit", params, more && entries.at(-1).version),
  ];
}

/** @param {any} row */
function entry(row) {
  const what = row.what[0].toUpperCase() + row.what.slice(1);
  const timeline = row.session && h("a", { href: href("session", { key: row.session }) }, "Timeline");
  const goals = row.goals && h("a", { href: href("audit", { q: row.id }) }, "Each goal");
  return deed(String(row.version), [what, " ", timeline, goals, row.type === "halt" && reportLink(row.at)], row);
}
