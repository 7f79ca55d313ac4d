// The top of the Fleet page: spend a minute over the last hours, and who is spending fastest now.

import { halt, order, orderMany } from "./actions.js";
import { rowButton } from "./deeds.js";
import { h } from "./dom.js";
import { clock, count, dollars, moment, pairs, plural, tokens } from "./format.js";
import { href, nothing, panel, sessionLink, state, table, tabs } from "./parts.js";

/** @typedef {import("./main.js").Context} Context */
/** @typedef {{name: string | null, usd: string[]}} Line */

const MINUTE_MS = 60_000;
const HOURS = ["1", "3", "12", "24"];
const USUAL_HOURS = "3";
const UNLABELLED = "unlabelled";
const MAX_HOVERS = 180;
const ROWS = 5;
const COLOURS = 6;

/** @param {Record<string, any>} params */
const hoursOf = ({ hours }) => (HOURS.includes(hours) ? hours : USUAL_HOURS);

/** What to ask `/top` for. Within one team, its instances are compared. @param {Record<string, any>} params */
export const spendingQuery = (params) => ({
  label: params.label,
  by: params.by ?? ("team" in labelsOf(params) ? "instance" : "team"),
  minutes: 60 * Number(hoursOf(params)),
  limit: ROWS,
});

/** @param {any} top @param {string[]} labelNames Those by which spend can be compared. @param {Context} context */
export function spending(top, labelNames, context) {
  const { params, refine } = context;
  /** @type {[string, string][]} */
  const periods = HOURS.map((hours) => [hours, `${hours}h`]);
  const period = tabs("Period", periods, hoursOf(params), (hours) => href("", { ...params, hours }));
  const chosen = spendingQuery(params).by;
  const by = h(
    "select",
    { "aria-label": "Compare by", oninput: (/** @type {any} */ event) => refine({ ...params, by: event.target.value }) },
    [...new Set(["team", chosen, ...labelNames, "instance"])].map((name) =>
      h("option", { value: name, selected: name === chosen, "data-key": name }, `by ${name}`),
    ),
  );
  return [
    h(
      "section.panel.spending",
      { "aria-label": "Spend a minute" },
      h(
        "header",
        {},
        h("h2", {}, h("b", {}, dollars(top.rate.usd, false)), " a minute", scope(params)),
        h("div.choices", {}, by, period),
      ),
      top.chart.lines.length ? chart(top.chart, top.view.asOf) : nothing("Nothing was spent in this period."),
    ),
    h(
      "div.fastest",
      {},
      top.by !== "instance" && groups(top.groups, top.by, context),
      groups(top.instances, "instance", context),
      goals(top, context),
    ),
  ];
}

/** @param {Record<string, any>} params */
function scope({ label, hours }) {
  const labels = h("span.chip", {}, h("b", {}, label.join(", ")));
  return label.length > 0 && [" for ", labels, " ", h("a", { href: href("", { hours }) }, "Show all")];
}

/** @type {Map<string, number>} */
const colours = new Map();

/**
 * Gives each name a colour that follows from its letters, or else the next one that is free. A name keeps its colour
 * for as long as it is in the chart, whichever others the period brings in.
 * @param {string[]} names
 */
function chooseColours(names) {
  const taken = new Set();
  for (const name of colours.keys()) if (!names.includes(name)) colours.delete(name);
  for (const name of names.toSorted((a, b) => Number(colours.has(b)) - Number(colours.has(a)))) {
    let number = colours.get(name) ?? new TextEncoder().encode(name).reduce((sum, byte) => sum + byte, 0) % COLOURS;
    while (taken.has(number) && taken.size < COLOURS) number = (number + 1) % COLOURS;
    taken.add(number);
    colours.set(name, number);
  }
}

/** @param {Line} line */
const nameOf = (line) => line.name ?? "others";

/**
 * One band for each line, stacked so that the top edge is the total. Numbers here only place shapes.
 * @param {{since: number, lines: Line[]}} data
 * @param {number} end
 */
function chart({ since, lines }, end) {
  const minutes = lines[0].usd.length;
  const edges = [Array.from({ length: minutes }, () => 0)];
  for (const line of lines) edges.push(edges[edges.length - 1].map((below, at) => below + Number(line.usd[at])));
  const ceiling = roundUp(Math.max(...edges[lines.length]));
  /** @param {number[]} edge */
  const steps = (edge) =>
    edge.flatMap((usd, at) => [at, at + 1].map((x) => `${x} ${(100 - (100 * usd) / ceiling).toFixed(1)}`));
  chooseColours(lines.flatMap((line) => line.name ?? []));
  /** @param {Line} line */
  const colour = (line) => (line.name === null ? "calm" : `series${colours.get(line.name)}`);
  const bands = lines.map((line, index) => {
    const outline = [...steps(edges[index + 1]), ...steps(edges[index]).toReversed()];
    return h(`path.${colour(line)}`, { d: `M${outline.join("L")}Z` });
  });
  const time = end - since > 12 * 60 * MINUTE_MS ? moment : hourAndMinute;
  const shares = [1, 0.5, 0];
  return h(
    "figure.stack",
    {},
    h(
      "div.scale",
      {},
      shares.map((share) => h("span", {}, dollars(String(ceiling * share), false))),
    ),
    h(
      "svg",
      { viewBox: `0 0 ${minutes} 100`, preserveAspectRatio: "none", role: "img", "aria-label": "Spend in each minute" },
      h("path.grid", { d: `M0 0H${minutes}M0 50H${minutes}` }),
      bands,
      hovers(since, lines, edges[lines.length]),
    ),
    h("div.axis", {}, h("span", {}, time(since)), h("span", {}, time((since + end) / 2)), h("span", {}, time(end))),
    h(
      "figcaption",
      {},
      lines.map((line) => h(`span.${colour(line)}`, {}, nameOf(line))),
    ),
  );
}

/** @param {number} at */
const hourAndMinute = (at) => clock(at).slice(0, 5);

/** The next round figure, for the top of the scale. @param {number} usd */
function roundUp(usd) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(usd, 0.01)));
  return unit * ([1, 2, 3, 4, 6, 8].find((times) => unit * times >= usd) ?? 10);
}

/**
 * Unseen strips whose tooltips give a minute's figures. A strip that spans several minutes gives its highest.
 * @param {number} since @param {Line[]} lines @param {number[]} totals
 */
function hovers(since, lines, totals) {
  const width = Math.ceil(totals.length / MAX_HOVERS);
  const strips = [];
  for (let x = 0; x < totals.length; x += width) {
    const at = totals.indexOf(Math.max(...totals.slice(x, x + width)), x);
    const parts = lines
      .filter((line) => Number(line.usd[at]))
      .map((line) => `${nameOf(line)}: ${dollars(line.usd[at], false)}`);
    const text = [hourAndMinute(since + at * MINUTE_MS), ...parts].join("\n");
    if (parts.length) strips.push(h("rect", { x, width, height: 100 }, h("title", {}, text)));
  }
  return strips;
}

/** The labels of the page's own filter, which every action on it must keep to. @param {Record<string, any>} params */
const labelsOf = ({ label }) => Object.fromEntries(label.map((/** @type {string} */ pair) => pair.split(/=(.*)/s)));

/** @param {any[]} rows @param {string} by The label whose values they are. @param {Context} context */
function groups(rows, by, context) {
  /** @param {any} row */
  const narrowedTo = (row) => ({ ...labelsOf(context.params), [by]: row.name });
  /** @param {any} row */
  const name = (row) => {
    const label = pairs(narrowedTo(row));
    if (by === "instance") return h("a", { href: href("sessions", { label, sort: "cost" }) }, row.name);
    if (row.name === UNLABELLED) return `no ${by}`;
    return h("a", { href: href("", { label, hours: context.params.hours }) }, row.name);
  };
  /** @param {any} row */
  const buttons = (row) => {
    const labels = narrowedTo(row);
    if (!context.mayAct || (by !== "instance" && row.name === UNLABELLED)) return null;
    return [
      rowButton("Pause", `Pause the goals of ${row.name}`, () => orderMany("pause", { label: pairs(labels) })),
      " ",
      rowButton("Halt", `Halt ${row.name}`, () => halt(context.me, labels)),
    ];
  };
  const heading = { team: "Fastest teams", instance: "Fastest instances" }[by] ?? `Fastest by ${by}`;
  /** @param {any} row */
  const cell = (row) => [name(row), h("small", {}, plural(row.sessions, "session"))];
  return ranking(heading, null, rows, (row) => row.name, [by[0].toUpperCase() + by.slice(1), cell, buttons]);
}

/** @param {any} top @param {Context} context */
function goals(top, context) {
  /** @param {any} row */
  const buttons = (row) => {
    if (!context.mayAct || !row.goal || !["running", "waiting"].includes(row.state)) return null;
    const name = `${row.instance}/${row.session}`;
    return [
      rowButton("Pause", `Pause ${name}`, () => order(row, "pause")),
      " ",
      rowButton("Block", `Block ${name}`, () => order(row, "block")),
    ];
  };
  /** @param {any} row */
  const cell = (row) => [sessionLink(row), (row.state !== "running" || !row.goal) && h("small", {}, goalState(row))];
  const aside = top.spending > 0 && h("span", {}, `of ${count(top.spending)} that spent`);
  return ranking("Fastest goals", aside, top.sessions, (row) => row.key, ["Session", cell, buttons]);
}

/** @param {any} row */
const goalState = (row) => [state(row), !row.goal && " no goal"];

/**
 * @param {string} heading
 * @param {import("./dom.js").Child} aside
 * @param {any[]} rows
 * @param {(row: any) => string} key
 * @param {[noun: string, name: (row: any) => any, buttons: (row: any) => any]} parts
 */
function ranking(heading, aside, rows, key, [noun, name, buttons]) {
  if (!rows.length) return panel(heading, aside, nothing("Nothing was spent in the last minute."));
  /** @param {any} row */
  const rate = (row) => h("span", { title: `${tokens(row.rate.tokens)} tokens` }, dollars(row.rate.usd, row.estimated));
  /** @type {import("./parts.js").Column[]} */
  const columns = [
    [noun, "name", name],
    ["A minute", "number", rate],
    ["", "number", buttons],
  ];
  return panel(heading, aside, table(columns, rows, key));
}
