// Every session, a page at a time.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, dollars, span, tokens } from "./format.js";
import { orderButtons } from "./orders.js";
import { PAGE_ROWS, chips, listing, sessionLink, state, table } from "./parts.js";

export const title = () => "Sessions";

/** @param {Record<string, string>} params */
export const load = (params) => get("/sessions", { ...params, limit: PAGE_ROWS });

/** @param {any} data @param {import("./main.js").Context} context */
export function draw(data, context) {
  const rows = table(
    [
      ["Session", "name", sessionLink],
      ["State", "state", state],
      ["Labels", "wide", (row) => chips(row.labels, "sessions", context.params)],
      ["Rounds", "number.wide", (row) => row.goal && count(row.goal.rounds), "rounds"],
      ["Tokens", "number.wide", (row) => tokens(row.tokens), "tokens"],
      ["Cost", "number", (row) => dollars(row.usd, row.estimated), "cost"],
      ["Heard", "number.wide", (row) => `${span(context.now - row.seen)} ago`, "heard"],
    ],
    data.sessions,
    (row) => row.key,
    { page: "sessions", params: context.params },
  );
  const all = Object.values(data.counts).reduce((sum, number) => sum + number, 0);
  const counts = data.bypassed ? { ...data.counts, bypassed: data.bypassed } : data.counts;
  return [
    h("h1.unseen", {}, "Sessions"),
    listing("sessions", context, counts, all, data.total, rows, orderButtons(context)),
  ];
}
