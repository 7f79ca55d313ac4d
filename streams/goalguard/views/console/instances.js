// Every instance, a page at a time.

import { get } from "./api.js";
import { h } from "./dom.js";
import { span } from "./format.js";
import { PAGE_ROWS, badge, chips, href, listing, prose, table } from "./parts.js";

export const title = () => "Instances";

/** @param {Record<string, string>} params */
export const load = (params) => get("/instances", { ...params, limit: PAGE_ROWS });

/** @param {any} data @param {import("./main.js").Context} context */
export function draw(data, context) {
  const sessions = (row) => href("sessions", { q: `instance=${row.instance}` });
  const heard = (row) => (row.online ? "now" : row.seen ? `${span(context.now - row.seen)} ago` : "never");
  const rows = table(
    [
      ["Instance", "name", (row) => h("a", { href: sessions(row) }, row.instance), "name"],
      ["State", "noted", (row) => [badge(row.state), row.note && [" ", h("small", {}, prose(row.note))]]],
      ["Labels", "wide", (row) => chips(row.labels, "instances", context.params)],
      ["Harness", "tight.wide", (row) => row.harness],
      ["Connector", "tight.wide", (row) => row.connector],
      ["Heard", "number", heard, "heard"],
    ],
    data.instances,
    (row) => row.instance,
    { page: "instances", params: context.params },
  );
  const all = Object.values(data.counts).reduce((sum, number) => sum + number, 0);
  return [h("h1.unseen", {}, "Instances"), listing("instances", context, data.counts, all, data.total, rows)];
}
