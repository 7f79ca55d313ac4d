// How often each rule stopped a goal and how often a person disagreed, from which a team decides what to enforce.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, moment, span } from "./format.js";
import { href, nothing, panel, table, tabs } from "./parts.js";

/** @typedef {import("./parts.js").Column} Column */

const PERIODS = { "1h": "Last hour", "24h": "Last day", "7d": "Last week", "14d": "Two weeks" };
const USUAL_PERIOD = "7d";

export const title = () => "Stops";

/** @param {Record<string, string>} params */
export const load = ({ since, label }) => get("/stops", { since: since ?? USUAL_PERIOD, label });

/** @param {any} data @param {import("./main.js").Context} context */
export function draw({ rules, since }, { params }) {
  const target = (/** @type {string} */ period) => href("stops", { ...params, since: period });
  const enforced = rules.filter((/** @type {any} */ row) => !row.dryRun);
  const dry = rules.filter((/** @type {any} */ row) => row.dryRun);
  /** @type {Column} */
  const resumed = ["Resumed", "number", (row) => `${count(row.resumed)} (${share(row)}%)`];
  return [
    h("h1.unseen", {}, "Stops"),
    h("div.filters", {}, tabs("Period", Object.entries(PERIODS), params.since ?? USUAL_PERIOD, target)),
    panel(
      "Stopped by rules",
      h("span", {}, `since ${moment(since)}`),
      enforced.length ? byRule(enforced, "Stopped", resumed) : nothing("No rule has stopped a goal."),
      enforced.length > 0 &&
        nothing("Resumed counts those that a person set going within ten minutes. Many suggest a limit is too tight."),
    ),
    panel(
      "Dry runs",
      null,
      dry.length
        ? byRule(dry, "Would have stopped")
        : nothing("No dry run would have stopped a goal. Try a limit or a budget with `dryRun: true` first."),
    ),
  ];
}

/** @param {any} row */
const share = (row) => Math.floor((100 * row.resumed) / row.stopped);

/** @param {any[]} rows @param {string} heading That of the count. @param {Column[]} more */
function byRule(rows, heading, ...more) {
  /** @param {any} stop */
  const example = ({ session, at, resumedAfterMs }) => {
    const after = resumedAfterMs === null ? "" : `, resumed after ${span(resumedAfterMs)}`;
    return [h("a", { href: href("session", { key: session }), title: moment(at) + after }, session.split("/")[0]), " "];
  };
  /** @param {any} row */
  const rule = (row) => [
    h("code", {}, row.rule),
    " ",
    h("span.chip", {}, row.code),
    h("p.examples", {}, h("small", {}, "Latest: "), row.latest.map(example)),
  ];
  /** @type {Column[]} */
  const columns = [["Rule", "", rule], [heading, "number", (row) => count(row.stopped)], ...more];
  return table(columns, rows, (row) => `${row.rule} ${row.code}`);
}
