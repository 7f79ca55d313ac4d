// One session: where it stands, and how it came there.

import { order } from "./actions.js";
import { get } from "./api.js";
import { sessionChart } from "./charts.js";
import { h } from "./dom.js";
import { clock, count, dollars, moment, plural, poolName, span } from "./format.js";
import { amount, badge, bar, chips, facts, href, nothing, panel, poolState, prose, state, tone, units } from "./parts.js";

const LOW_PERCENT = 80;

/** @param {Record<string, string>} params */
export const title = (params) => params.key ?? "Session";

/** @param {Record<string, string>} params */
export const load = (params) => get("/explain/chart", { session: params.key });

/** @param {any} data @param {import("./main.js").Context} context */
export function draw(data, { params, refine, mayAct, now }) {
  const { session: row, reason, pools, timeline, summary, cutAt, view } = data;
  const word = row.code === "completion-bypassed" ? "bypassed" : row.state;
  const shown = (params.all ? timeline : summary).toReversed();
  const toggle = h("input", {
    type: "checkbox",
    checked: Boolean(params.all),
    oninput: (event) => refine({ key: params.key, all: event.target.checked && "1" }),
  });
  return [
    h(
      "header.heading",
      {},
      h(
        "div",
        {},
        h(
          "h1",
          {},
          h("a", { href: href("instances", { q: `instance=${row.instance}` }) }, row.instance),
          h("span.id", {}, `/${row.session}`),
        ),
        h("p", {}, state(row), " ", chips(row.labels)),
      ),
      mayAct && h("div.buttons", {}, buttons(row)),
    ),
    h("div.notes", {}, reason && h(`p.note.${tone(word)}`, {}, prose(reason))),
    h(
      "div.split",
      {},
      panel(
        "Timeline",
        h("label", {}, toggle, " Every round"),
        timeline.length > 0 && sessionChart(data),
        shown.length
          ? h(
              "ol.entries",
              { reversed: true },
              shown.map((each) => entry(each, now)),
            )
          : nothing(view.loading.includes("timelines") ? "It is being read from Kafka." : "Nothing in the last 14 days."),
        cutAt && nothing(`Some entries before ${moment(cutAt)} are left out. \`goalguard replay\` has them.`),
      ),
      h("aside", {}, panel("Now", null, present(row, now)), panel("Limits and budgets", null, gauges(row, pools))),
    ),
  ];
}

/** @param {any} row */
function buttons(row) {
  const button = (action, text) => h("button", { "data-key": action, onclick: () => order(row, action) }, text);
  if (!row.goal || ["complete", "ended"].includes(row.state)) return null;
  // A stop that a release, a grant or a new policy would lift can be replaced with one that none will.
  const mayGoOn = ["running", "waiting"].includes(row.state) || (row.goal.held && row.code !== "operator-block");
  return [
    mayGoOn && row.code !== "operator-pause" && button("pause", "Pause"),
    ["paused", "blocked"].includes(row.state) && button("resume", "Resume"),
    mayGoOn && button("block", "Block"),
  ];
}

/** A message names its sender for those at the harness. @param {any} decision */
const said = ({ message, detail }) =>
  prose(`${message.replace(/^goalguard: (.)/, (_, first) => first.toUpperCase())} ${detail}`);

/** A figure's name and value as a person reads them. @param {string} name @param {any} value @param {any} figures */
function shown(name, value, figures) {
  const words = name.replace(/(At|Ms)$/, "").replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  // A limit is in the unit of the figure that it was compared with.
  const unit = name === "limit" ? (["usd", "ms", "waitedMs"].find((each) => each in figures) ?? "") : name;
  if (name.endsWith("At")) return [words, moment(value)];
  if (/^ms$|Ms$/.test(unit)) return [name === "ms" ? "time" : words, span(value)];
  if (/usd$/i.test(unit)) return [{ usd: "cost", maxUsd: "limit" }[name] ?? words, dollars(value)];
  return [words, typeof value === "number" ? count(value) : value];
}

/** @param {any} each @param {number} now */
function entry({ at, kind, text, tokens, calls, decision, routine }, now) {
  const today = new Date(at).toDateString() === new Date(now).toDateString();
  const time = h("time", { title: new Date(at).toString() }, today ? clock(at) : moment(at));
  if (!decision) {
    const figures = [calls !== null && plural(calls, "tool call"), tokens && plural(tokens, "token")].filter(Boolean);
    return h(`li.${kind}`, {}, time, h("div", {}, text, " ", h("small", {}, figures.join(", "))));
  }
  const basis = { rule: decision.rule, ...decision.figures, policy: decision.policy };
  const chip = ([name, text]) => [h("span.chip", {}, `${name} `, h("b", {}, text)), " "];
  const figure = ([name, value]) => value !== null && chip(shown(name, value, basis));
  return h(
    "li.decision",
    {},
    time,
    h(
      "div",
      {},
      badge(routine || decision.dryRun ? "" : decision.action, `${decision.dryRun ? "would " : ""}${decision.action}`),
      " ",
      h("code", {}, decision.code),
      " ",
      Object.entries(basis).map(figure),
      decision.message && h("p", {}, said(decision)),
    ),
  );
}

/** @param {any} row @param {number} now */
function present(row, now) {
  const { goal, wait } = row;
  return facts({
    Cost: dollars(row.usd, row.estimated) + (row.estimated ? " (estimated)" : ""),
    Tokens: count(row.tokens),
    Goal: goal ? `${goal.phase}, ${plural(goal.rounds, "round")}` : "none",
    Waiting: wait && `${span(now - wait.since)}${wait.until ? `, until ${clock(wait.until)}` : ""}`,
    Jobs: row.jobs.join(", "),
    Children: row.children.join(", "),
    Unacknowledged: row.runs.map((run) => `${run.id} (${run.state})`).join(", "),
    Heard: `${span(now - row.seen)} ago`,
    Key: h("code", {}, row.key),
  });
}

/** @param {any} row @param {any[]} pools */
function gauges(row, pools) {
  const gauge = (name, text, percent, word) => h("li", {}, h("div", {}, name, h("span", {}, text)), bar(percent, word));
  const limit = ({ name, label, unit, used, limit }) => {
    const [show, percent] = [{ usd: dollars, ms: span }[unit] ?? count, (100 * Number(used)) / Number(limit)];
    const word = percent >= 100 ? "spent" : percent >= LOW_PERCENT ? "low" : "ok";
    return gauge(h("span", {}, label, " ", h("small", {}, h("code", {}, name))), `${show(used)} of ${show(limit)}`, percent, word);
  };
  const budget = (pool) => {
    const name = h("a", { href: href("budgets", { budget: pool.budget }) }, poolName(pool));
    return gauge(
      h("span", {}, name, " ", pool.dryRun && badge("", "dry run")),
      `${pool.percent}% of ${units(pool)
        .map((unit) => amount(pool.limit, unit))
        .join(", ")}`,
      pool.percent,
      poolState(pool),
    );
  };
  const items = [...row.limits.filter((each) => each.limit !== null).map(limit), ...pools.map(budget)];
  return items.length ? h("ul.gauges", {}, items) : nothing("None applies.");
}
