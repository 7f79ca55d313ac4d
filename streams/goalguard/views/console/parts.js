// Pieces that several pages show.

import { query } from "./api.js";
import { h } from "./dom.js";
import { count, dollars, pairs, span, tokens } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {[heading: string, classes: string, cell: (row: any) => Child, sort?: string]} Column */

export const PAGE_ROWS = 50;
export const NOT_READ = "not read yet";
const TONES = {
  bad: ["blocked", "failed", "block", "deny", "spent", "unsupported", "bypassed"],
  warn: ["waiting", "paused", "pause", "low", "outdated"],
  good: ["running", "resume", "online"],
  info: ["complete", "ok", "allow"],
};

/** @param {string} word */
export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "calm";

/** @param {string} page @param {Record<string, any>} params */
export const href = (page, params = {}) => `#/${page}${query(params)}`;

/** @param {string} word @param {string} text */
export const badge = (word, text = word) => h(`span.badge.${tone(word)}`, {}, text);

/** A sentence with its commands in backticks. @param {string} text */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {string} text */
export const nothing = (text) => h("p.nothing", {}, prose(text));

/** @param {string} title @param {Child} aside @param {...Child} body */
export const panel = (title, aside, ...body) =>
  h("section.panel", { "data-key": title, "aria-label": title }, h("header", {}, h("h2", {}, title), aside), body);

/** Those with no value are left out. @param {Record<string, Child>} list */
export function facts(list) {
  const items = Object.entries(list).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", {}, items);
}

/**
 * @param {string} label @param {[value: string, text: Child][]} choices @param {string | undefined} chosen
 * @param {(value: string) => string} target
 */
export function tabs(label, choices, chosen, target) {
  const tab = ([value, text]) =>
    h("a.tab", { href: target(value), "aria-current": value === (chosen ?? "") && "true" }, text);
  return h("nav.tabs", { "aria-label": label }, choices.map(tab));
}

/** @param {string} label @param {string | undefined} value @param {Function} oninput @param {object} more Attributes. */
export const searchBox = (label, value, oninput, more) =>
  h("input", { type: "search", "aria-label": label, placeholder: label, maxlength: 190, value, oninput, ...more });

/**
 * For a list that is paged by version.
 * @param {string} page @param {Record<string, any>} params @param {number | false} next
 */
export function pager(page, params, next) {
  const link = (text, before) => h("a.button", { href: href(page, { ...params, before }) }, text);
  return h("footer.pager", {}, params.before && link("Latest", ""), next && link("Earlier", next));
}

/** @param {any} row */
export function state(row) {
  const offline = !row.online && !["complete", "ended"].includes(row.state);
  return [
    badge(
      row.code === "completion-bypassed" ? "bypassed" : offline && row.state === "running" ? "" : row.state,
      row.state,
    ),
    row.code && [" ", h("code", {}, row.code)],
    offline && [" ", badge("offline")],
  ];
}

/** @param {any} row */
export const sessionLink = (row) =>
  h(
    "a",
    { href: href("session", { key: row.key }), title: row.key },
    row.instance,
    h("span.id", {}, `/${row.session}`),
  );

/** What a list's search box holds. @param {Record<string, string>} params */
export const searchText = ({ label, q }) => [label, q].flat().filter(Boolean).join(" ");

/**
 * A click on a label adds it to the list's other filters.
 * @param {Record<string, string>} labels @param {string} page @param {Record<string, string>} params
 */
export function chips(labels, page = "sessions", params = {}) {
  const text = searchText(params);
  const adding = (label) => (` ${text} `.includes(` ${label} `) ? text : `${text} ${label}`.trim());
  const target = (label) => href(page, { ...params, label: "", offset: 0, q: adding(label) });
  return pairs(labels).map((label) => [h("a.chip", { href: target(label), tabindex: -1 }, label), " "]);
}

/**
 * @param {Column[]} columns @param {any[]} rows @param {(row: any) => string} key
 * @param {{page: string, params: Record<string, string>}} [list] Where the headings of sortable columns lead.
 */
export function table(columns, rows, key, list) {
  const heading = ([text, classes, , sort]) => {
    if (!sort) return h(`th.${classes}`, { scope: "col" }, text);
    // A second click goes back to the usual order, in which what needs attention comes first.
    const chosen = list.params.sort === sort;
    const target = href(list.page, { ...list.params, offset: 0, sort: !chosen && sort });
    const direction = sort === "name" ? "ascending" : "descending";
    return h(`th.${classes}`, { scope: "col", "aria-sort": chosen && direction }, h("a", { href: target }, text));
  };
  const cells = (row) => columns.map(([, classes, cell]) => h(`td.${classes}`, {}, cell(row)));
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, columns.map(heading))),
    h(
      "tbody",
      {},
      rows.map((row) => h("tr", { "data-key": key(row) }, cells(row))),
    ),
  );
}

/** @param {number} percent @param {string} word */
export const bar = (percent, word) =>
  h(
    `svg.bar.${tone(word)}`,
    { "aria-hidden": "true" },
    h("rect", { width: `${Math.min(percent, 100)}%`, height: "100%" }),
  );

/** When a pool runs out, in a few words. @param {any} pool @param {number} now @param {any} view */
export function runsOut(pool, now, view) {
  if (pool.dryRun) return "never: a dry run";
  if (pool.state === "spent") return badge("spent");
  if (view.loading.includes("spend")) return NOT_READ;
  return pool.runsOutAt ? `in ${span(pool.runsOutAt - now)}` : "not at this rate";
}

/** The word for a pool's tone. A dry run stops nothing, so it must not look like a pool that has. @param {any} pool */
export const poolState = (pool) => (pool.dryRun ? "" : pool.state);

/** The units that a pool or budget limits. @param {any} limited @returns {string[]} */
export const units = (limited) => ["usd", "tokens"].filter((unit) => limited.limit[unit] !== null);

/** @param {any} sum @param {string} unit */
export const amount = (sum, unit) => (unit === "usd" ? dollars(sum.usd) : `${tokens(sum.tokens)} tokens`);

/**
 * A list's filters, rows and page links.
 * @param {string} page
 * @param {import("./main.js").Context} context
 * @param {Record<string, number>} counts By state.
 * @param {number} all
 * @param {number} total
 * @param {Child} rows
 * @param {Child} [buttons] They act on what the filters select.
 */
export function listing(page, { params, refine }, counts, all, total, rows, buttons) {
  const offset = Number(params.offset ?? 0);
  const counted = (name, number) => [name, [`${name || "all"} `, h("b", {}, count(number))]];
  const states = [counted("", all), ...Object.entries(counts).map((pair) => counted(...pair))];
  const step = (text, to, possible) =>
    possible ? h("a.button", { href: href(page, { ...params, offset: to }), "data-key": text }, text) : null;
  const next =
    all || searchText(params)
      ? "Choose another tab, or change the search."
      : "Run `goalguard connect` where a harness is installed, and start it.";
  const search = (event) => refine({ state: params.state, sort: params.sort, q: event.target.value.trim() });
  return [
    h(
      "div.filters",
      {},
      tabs("States", states, params.state, (state) => href(page, { ...params, state, offset: 0 })),
      searchBox("Search", searchText(params), search, { id: "search", placeholder: "Any words, or team=payments" }),
    ),
    buttons,
    h("section.panel", {}, total > offset ? rows : nothing(`No ${page} here. ${next}`)),
    h(
      "footer.pager",
      {},
      h(
        "span",
        {},
        total > offset && `${count(offset + 1)} to ${count(Math.min(offset + PAGE_ROWS, total))} of ${count(total)}`,
      ),
      step("Previous", Math.max(offset - PAGE_ROWS, 0), offset > 0),
      step("Next", offset + PAGE_ROWS, offset + PAGE_ROWS < total),
    ),
  ];
}
