// Who did what, when and why.

import { get } from "./api.js";
import { deed, withView } from "./deeds.js";
import { h } from "./dom.js";
import { reportLink } from "./incident.js";
import { href, nothing } from "./parts.js";

const KINDS = ["policy", "halt", "grant", "correction", "request", "order", "token"];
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
  /** @param {string} kind */
  const tab = (kind) =>
    h(
      "a.tab",
      { href: href("audit", { ...filters, kind }), "aria-current": (params.kind ?? "") === kind && "true" },
      kind || "all",
    );
  /** @param {string} name */
  const filterBy = (name) => (/** @type {any} */ event) => refine({ ...filters, [name]: event.target.value });
  /** @param {string} name @param {string} label @param {string} [id] */
  const text = (name, label, id) =>
    h("input", {
      type: "search",
      id,
      "data-key": name,
      "aria-label": label,
      placeholder: label,
      maxlength: 190,
      value: params[name],
      oninput: filterBy(name),
    });
  const periods = Object.entries(PERIODS).toSorted(([a], [b]) => Number(a) - Number(b));
  return [
    h("h1.unseen", {}, "Audit log"),
    h(
      "div.filters",
      {},
      h(
        "nav.tabs",
        { "aria-label": "Kinds" },
        ["", ...KINDS].filter((kind) => kind !== "token" || me?.role === "admin").map(tab),
      ),
      h(
        "div.choices",
        {},
        h(
          "select",
          { "aria-label": "When", oninput: filterBy("hours") },
          periods.map(([value, name]) => h("option", { value, selected: (params.hours ?? "") === value }, name)),
        ),
        text("who", "Who"),
        text("q", "Search", "search"),
      ),
    ),
    h("section.panel", {}, entries.length ? h("ol.deeds", {}, entries.map(entry)) : nothing("No entry matches. Try fewer words, or a longer period.")),
    h(
      "footer.pager",
      {},
      params.before && h("a.button", { href: href("audit", filters) }, "Latest"),
      more && h("a.button", { href: href("audit", { ...params, before: entries.at(-1).version }) }, "Earlier"),
    ),
  ];
}

/** @param {any} row */
function entry(row) {
  const what = row.what[0].toUpperCase() + row.what.slice(1);
  const timeline = row.session && h("a", { href: href("session", { key: row.session }) }, "Timeline");
  const goals = row.goals && h("a", { href: href("audit", { q: row.id }) }, "Each goal");
  return deed(String(row.version), [what, " ", timeline, goals, row.type === "halt" && reportLink(row.at)], row);
}
