// Each budget's pools: spend over the window against the limit.

import { grant } from "./actions.js";
import { get } from "./api.js";
import { poolChart } from "./charts.js";
import { h } from "./dom.js";
import { count, moment, plural, poolName, someDollars, span } from "./format.js";
import { NOT_READ, amount, badge, facts, href, nothing, poolState, runsOut, units } from "./parts.js";

const POOLS = 24;
const POOLS_OF_ONE = 120;

export const title = () => "Budgets";

/** @param {Record<string, string>} params */
export const load = ({ budget }) => get("/budgets", { budget, series: true, limit: budget ? POOLS_OF_ONE : POOLS });

/** @param {any} data @param {import("./main.js").Context} context */
export function draw({ budgets, view }, context) {
  const none = h(
    "section.panel",
    {},
    nothing("No budget applies. Add budgets to the policy, then run `goalguard policy apply`."),
  );
  return [
    h("h1.unseen", {}, "Budgets"),
    budgets.length ? budgets.map((each) => budget(each, view, context)) : none,
  ];
}

/** @param {any} row @param {any} view @param {import("./main.js").Context} context */
function budget(row, view, { now, mayAct, params }) {
  const more = row.total - row.pools.length;
  return h(
    "section.budget",
    { "data-key": row.name, "aria-label": row.name },
    h(
      "header",
      {},
      h("h2", {}, row.name),
      row.dryRun && badge("", "dry run: blocks nothing"),
      h("span", {}, `${row.terms}. Resets in ${span(row.resetsAt - now)}, on ${moment(row.resetsAt)}.`),
    ),
    h(
      "div.cards",
      {},
      row.pools.map((each) => pool(each, now, view, mayAct)),
    ),
    !row.pools.length && nothing(row.shared ? "Shared with others, so its spend is not shown." : "No spend yet."),
    more > 0 &&
      (params.budget
        ? nothing(`The ${count(more)} emptiest pools are left out. \`goalguard budgets ${row.name}\` lists them.`)
        : h("p", {}, h("a", { href: href("budgets", { budget: row.name }) }, `${plural(more, "more pool")}`))),
  );
}

/** @param {any} row @param {number} now @param {any} view @param {boolean} mayAct */
function pool(row, now, view, mayAct) {
  const used = units(row);
  const both = (sum) => used.map((unit) => amount(sum, unit)).join(", ");
  const any = (sum) => Boolean(sum.tokens) || someDollars(sum.usd);
  const share = (unit) => Number(row.spent[unit]) / Number(row.limit[unit]);
  const estimated = used.includes("usd") && someDollars(row.estimated.usd);
  const figure = (unit) =>
    h(
      "p.spent",
      {},
      h("b", {}, unit === "usd" && estimated && "~", amount(row.spent, unit)),
      ` of ${amount(row.limit, unit)}`,
    );
  const list = {
    "Set aside": both(row.held),
    "Rate now": view.loading.includes("spend") ? NOT_READ : `${both(row.hourlyRate)} an hour`,
    "Runs out": runsOut(row, now, view),
    "No room for": row.waiting > 0 && plural(row.waiting, "session"),
    Granted: any(row.granted) && both(row.granted),
    Corrected: any(row.corrected) && both(row.corrected),
    Estimated: estimated && amount(row.estimated, "usd"),
  };
  return h(
    "article.panel",
    { "data-key": row.key, "aria-label": poolName(row) },
    h(
      "header",
      {},
      h("h3", {}, row.scope || "One pool", " ", badge(poolState(row), `${row.percent}%`)),
      mayAct && h("button.small", { onclick: () => grant(row), "aria-label": `Grant to ${poolName(row)}` }, "Grant"),
    ),
    used.map(figure),
    poolChart(row, used.toSorted((a, b) => share(b) - share(a))[0]),
    facts(list),
  );
}
