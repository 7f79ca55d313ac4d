// The fleet at a glance.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clock, count, dollars, plural, poolName, span, tokens } from "./format.js";
import { amount, badge, bar, href, nothing, panel, prose, sessionLink, state, table, tone, units } from "./parts.js";

const ROWS = 6;

export const title = () => "Fleet";

export async function load() {
  const [status, { budgets }] = await Promise.all([
    get("/status", { state: "blocked", limit: ROWS }),
    get("/budgets", { limit: ROWS }),
  ]);
  return { ...status, pools: budgets.flatMap((budget) => budget.pools).sort((a, b) => b.percent - a.percent) };
}

/** @param {any} data */
export function draw(data) {
  const { counts, instanceCounts: hosts } = data;
  const all = (page, params) => h("a", { href: href(page, params) }, "All");
  const goals = ["running", "waiting", "paused", "blocked", "complete", "idle"];
  return [
    h("h1.unseen", {}, "Fleet"),
    h(
      "div.tallies",
      {},
      tally("Sessions", "sessions", goals, counts),
      tally("Instances", "instances", ["online", "quiet", "outdated", "unsupported"], hosts),
    ),
    h("div.notes", {}, notes(data)),
    h(
      "div.columns",
      {},
      panel("Budgets", all("budgets"), budgets(data.pools.slice(0, ROWS), data.view.now)),
      panel(
        "Top spenders",
        h("span", {}, `at work; spend since ${clock(data.spendersSince).slice(0, 5)}`),
        spenders(data.spenders),
      ),
      panel("Blocked", all("sessions", { state: "blocked" }), blocked(data.sessions)),
      panel("Oldest waits", all("sessions", { state: "waiting" }), waits(data.waits.slice(0, ROWS), data.view.asOf)),
      data.alerts.length > 0 &&
        panel(
          "Alerts",
          null,
          notices(data.alerts, (alert) => alert.title),
        ),
      data.deadLetters.length > 0 &&
        panel(
          "Skipped records",
          null,
          notices(data.deadLetters, (letter) => `${letter.key}: ${letter.cause}`),
        ),
    ),
  ];
}

/** @param {string} heading @param {string} page @param {string[]} names @param {Record<string, number>} counts */
function tally(heading, page, names, counts) {
  const tile = (name) =>
    h(
      `a.tile.${counts[name] ? tone(name) : "calm"}`,
      { href: href(page, { state: name }) },
      h("b", {}, count(counts[name])),
      " ",
      h("span", {}, name),
    );
  return panel(heading, null, h("div.tiles", {}, names.map(tile)));
}

/** What must not go unnoticed. @param {any} data */
function notes({ instanceCounts: hosts, bypassed, offline }) {
  const note = (word, target, text) => h(`a.note.${tone(word)}`, { href: target, "data-key": word }, text);
  return [
    !Object.values(hosts).some(Boolean) &&
      h("p.note.info", {}, prose("No instance yet. Run `goalguard connect` where a harness is installed.")),
    hosts.unsupported > 0 &&
      note(
        "unsupported",
        href("instances", { state: "unsupported" }),
        `${plural(hosts.unsupported, "instance")} on an unsupported harness`,
      ),
    bypassed > 0 &&
      note("bypassed", href("sessions", { state: "bypassed" }), `${plural(bypassed, "completion")} bypassed the gate`),
    offline > 0 &&
      note(
        "offline",
        href("instances", { state: "quiet" }),
        `${plural(offline, "session")} went offline while running or waiting`,
      ),
  ];
}

/** @param {any[]} pools @param {number} now */
function budgets(pools, now) {
  if (!pools.length) return nothing("No budget has a pool to show.");
  const left = (pool) =>
    pool.state === "spent" ? badge("spent") : pool.runsOutAt ? `in ${span(pool.runsOutAt - now)}` : "no";
  return table(
    [
      ["Pool", "name", (pool) => h("a", { href: href("budgets", { budget: pool.budget }) }, poolName(pool))],
      ["Used", "meter", (pool) => h("div", {}, bar(pool.percent, pool.state), `${pool.percent}%`)],
      ["Spent", "number.wide", (pool) => amount(pool.spent, units(pool)[0])],
      ["Runs out", "number", left],
    ],
    pools,
    (pool) => pool.key,
  );
}

/** @param {any[] | null} rows */
function spenders(rows) {
  if (!rows?.length)
    return nothing(rows ? "No session at work has spent anything." : "Spend is being read from Kafka.");
  return table(
    [
      ["Session", "name", (row) => sessionLink(row.session)],
      ["State", "tight.wide", (row) => badge(row.session.state)],
      ["Tokens", "number", (row) => tokens(row.tokens)],
      ["Cost", "number", (row) => dollars(row.usd, row.session.estimated)],
    ],
    rows.slice(0, ROWS),
    (row) => row.session.key,
  );
}

/** @param {any[]} rows */
function blocked(rows) {
  if (!rows.length) return nothing("No goal is blocked.");
  return table(
    [
      ["Session", "name", sessionLink],
      ["State", "state", state],
      ["Rounds", "number.wide", (row) => count(row.goal.rounds)],
    ],
    rows,
    (row) => row.key,
  );
}

/** @param {any[]} rows @param {number} asOf */
function waits(rows, asOf) {
  if (!rows.length) return nothing("No goal is waiting.");
  return table(
    [
      ["Session", "name", sessionLink],
      ["State", "state", state],
      ["For", "number", (row) => row.wait && span(asOf - row.wait.since)],
    ],
    rows,
    (row) => row.key,
  );
}

/** @param {any[]} rows @param {(row: any) => string} text */
function notices(rows, text) {
  const item = (row) => h("li", {}, h("time", {}, clock(row.at)), h("span", { title: row.message }, text(row)));
  return h("ul.entries", {}, rows.slice(0, ROWS).map(item));
}
