// The fleet at a glance.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clock, count, plural, poolName, span } from "./format.js";
import { reportLink } from "./incident.js";
import { amount, badge, bar, href, nothing, panel, poolState, prose, runsOut, sessionLink, state, table, tone, units } from "./parts.js";
import { spending, spendingQuery } from "./spending.js";

const ROWS = 6;
const SPIKE_SHOWN_MS = 3_600_000;

export const title = () => "Fleet";

/** @param {Record<string, any>} params @param {any} [shown] The last answer to the same address. */
export async function load(params, shown) {
  const { label } = params;
  // While spend is being read from Kafka there are no rates, but all else can be shown.
  const withoutRates = (refusal) => (refusal.status === 503 ? { problem: refusal.message } : Promise.reject(refusal));
  const [status, { budgets }, top] = await Promise.all([
    get("/status", { label, state: "blocked", limit: ROWS }),
    get("/budgets", { label, limit: ROWS }),
    get("/top", spendingQuery(params)).catch(withoutRates),
  ]);
  // A rebuild of Redis does not end a spike, so the alerts that were known stay until they have been read again.
  const alerts = status.view.loading.includes("alerts") ? (shown?.alerts ?? []) : status.alerts;
  const pools = budgets.flatMap((budget) => budget.pools).sort((a, b) => a.dryRun - b.dryRun || b.percent - a.percent);
  return { ...status, alerts, top, pools };
}

/** @param {any} data @param {import("./main.js").Context} context */
export function draw(data, context) {
  const { counts, instanceCounts: hosts, top } = data;
  const q = context.params.label.join(" ");
  const noAlerts = data.view.loading.includes("alerts") ? "Alerts are being read from Kafka." : "None in the last day.";
  const all = (page, params) => h("a", { href: href(page, params) }, "All");
  const goals = ["running", "waiting", "paused", "blocked", counts.failed && "failed", "complete", "idle"];
  const labelNames = data.instances.flatMap((row) => Object.keys(row.labels)).sort();
  const rounds = ["Rounds", "number.wide", (row) => (row.goal ? count(row.goal.rounds) : "no goal")];
  const waits = data.waits.slice(0, ROWS);
  const waited = ["For", "number", (row) => row.wait && span(data.view.asOf - row.wait.since)];
  const letter = (each) => `${each.key}: ${each.cause}`;
  return [
    h("h1.unseen", {}, "Fleet"),
    h("div.notes", {}, spikes(data.alerts, context.now), notes(data, q)),
    top.problem ? panel("Spend a minute", null, nothing(top.problem)) : spending(top, labelNames, context),
    h(
      "div.tallies",
      {},
      tally("Sessions", "sessions", goals.filter(Boolean), counts, q),
      tally("Instances", "instances", ["online", "quiet", "outdated", "unsupported"], hosts, q),
    ),
    h(
      "div.columns",
      {},
      panel("Alerts", null, data.alerts.length ? notices(data.alerts, alertLink) : nothing(noAlerts)),
      panel("Budgets", all("budgets"), budgets(data.pools.slice(0, ROWS), context.now, data.view)),
      panel("Blocked", all("sessions", { state: "blocked", q }), sessions(data.sessions, "blocked", rounds)),
      panel("Oldest waits", all("sessions", { state: "waiting", q }), sessions(waits, "waiting", waited)),
      data.deadLetters.length > 0 && panel("Skipped records", null, notices(data.deadLetters, letter)),
    ),
  ];
}

/** The page on which an alert can be acted on. @param {any} alert */
function alertTarget({ kind, session, pool, labels }) {
  if (kind === "request") return href("grants");
  if (kind === "unpriced-model") return href("policy");
  if (session) return href("session", { key: session });
  if (pool) return href("budgets", { budget: pool.split("/")[0] });
  if (kind === "spike") return href("", { label: labels.team && `team=${labels.team}`, hours: 1 });
  return href("sessions", { state: "blocked" });
}

const titleLink = (alert) => h("a", { href: alertTarget(alert) }, alert.title);
const withReport = (alert) => alert.kind === "spike" && [" · ", reportLink(alert.at, alert.labels)];
const alertLink = (alert) => [titleLink(alert), withReport(alert)];

/** @param {any[]} alerts @param {number} now */
const spikes = (alerts, now) =>
  alerts
    .filter((alert) => alert.kind === "spike" && alert.at > now - SPIKE_SHOWN_MS)
    .map((alert) =>
      h(
        "p.note.bad",
        { "data-key": alert.key },
        h("b", {}, titleLink(alert)),
        `, ${span(now - alert.at)} ago`,
        withReport(alert),
      ),
    );

/** @param {string} heading @param {string} page @param {string[]} names @param {Record<string, number>} counts */
function tally(heading, page, names, counts, q) {
  const tile = (name) =>
    h(
      `a.tile.${counts[name] ? tone(name) : "calm"}`,
      { href: href(page, { state: name, q }) },
      h("b", {}, count(counts[name])),
      " ",
      h("span", {}, name),
    );
  return panel(heading, null, h("div.tiles", {}, names.map(tile)));
}

/** What must not go unnoticed. @param {any} data @param {string} q The labels that the page is narrowed to. */
function notes({ instanceCounts: hosts, bypassed, offline }, q) {
  const none = q
    ? [`No instance has ${q}. `, h("a", { href: href("") }, "Show all")]
    : prose("No instance yet. Run `goalguard connect` where a harness is installed.");
  const note = (word, number, noun, text, page, state = word) =>
    number > 0 &&
    h(`a.note.${tone(word)}`, { href: href(page, { state, q }), "data-key": word }, `${plural(number, noun)} ${text}`);
  return [
    !Object.values(hosts).some(Boolean) && h("p.note.info", {}, none),
    note("unsupported", hosts.unsupported, "instance", "whose connector has a fault", "instances"),
    note("bypassed", bypassed, "completion", "bypassed the gate", "sessions"),
    note("offline", offline, "session", "went offline while running or waiting", "instances", "quiet"),
  ];
}

/** @param {any[]} pools @param {number} now @param {any} view */
function budgets(pools, now, view) {
  if (!pools.length) return nothing("No budget has a pool to show. Budgets are set in the policy.");
  const link = (pool) => h("a", { href: href("budgets", { budget: pool.budget }) }, poolName(pool));
  return table(
    [
      ["Pool", "name", (pool) => [link(pool), " ", pool.dryRun && badge("", "dry run")]],
      ["Used", "meter", (pool) => h("div", {}, bar(pool.percent, poolState(pool)), `${pool.percent}%`)],
      ["Spent", "number.wide", (pool) => amount(pool.spent, units(pool)[0])],
      ["Runs out", "number", (pool) => runsOut(pool, now, view)],
    ],
    pools,
    (pool) => pool.key,
  );
}

/** @param {any[]} rows @param {string} word Their state. @param {import("./parts.js").Column} last */
function sessions(rows, word, last) {
  if (!rows.length) return nothing(`No goal is ${word}.`);
  return table([["Session", "name", sessionLink], ["State", "state", state], last], rows, (row) => row.key);
}

/** @param {any[]} rows @param {(row: any) => import("./dom.js").Child} text */
function notices(rows, text) {
  const item = (row) => h("li", {}, h("time", {}, clock(row.at)), h("span", { title: row.message }, text(row)));
  return h("ul.entries", {}, rows.map(item));
}
