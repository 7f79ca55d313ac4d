// The two charts. Numbers here only place shapes; every figure that is read is text elsewhere on the page.

import { h } from "./dom.js";
import { clock, moment, poolName, tokens } from "./format.js";
import { poolState, tone } from "./parts.js";

const HOUR_MS = 3_600_000;
const HEADROOM = 1.08;
const PLOT = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

/** @param {number[][]} points */
const line = (points) => `M${points.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L")}`;

/** @param {number[][]} points */
const curve = (points) => [
  h("path.area", { d: `${line(points)}V100H${points[0][0]}Z` }),
  h("path.stroke", { d: line(points) }),
];

/** @param {string} start @param {string} end */
const axis = (start, end) => h("div.axis", {}, h("span", {}, start), h("span", {}, end));

/** Spend over the window against the limit, and where the present rate leads. @param {any} pool @param {string} unit */
export function poolChart(pool, unit) {
  const limit = Number(pool.limit[unit]);
  const top = Math.max(limit, ...pool.series.map((point) => Number(point[unit]))) * HEADROOM;
  const place = (at, value) => [
    (100 * (at - pool.startsAt)) / (pool.resetsAt - pool.startsAt),
    100 - (100 * value) / top,
  ];
  const { at: now, [unit]: spent } = pool.series.at(-1);
  const end = pool.runsOutAt ?? pool.resetsAt;
  const ahead = Number(spent) + (Number(pool.hourlyRate[unit]) * (end - now)) / HOUR_MS;
  return h(
    `figure.chart.${tone(poolState(pool))}`,
    {},
    h(
      "svg.plot",
      { ...PLOT, role: "img", "aria-label": `${poolName(pool)}: spend over the window against the limit` },
      h("path.limit", { d: line([place(pool.startsAt, limit), place(pool.resetsAt, limit)]) }),
      curve(pool.series.map((point) => place(point.at, Number(point[unit])))),
      h("path.ahead", { d: line([place(now, Number(spent)), place(end, ahead)]) }),
    ),
    axis(moment(pool.startsAt), moment(pool.resetsAt)),
  );
}

/** Builds what `views/timeline_chart.py` has drawn. @param {any} drawn */
const element = (drawn) => (Array.isArray(drawn) ? h(drawn[0], drawn[1], drawn.slice(2).map(element)) : drawn);

/** A session's tokens, rounds, jobs, children, waits and decisions on one time axis. @param {any} explained */
export function sessionChart({ timeline, chart, chartEndsAt: end }) {
  const start = timeline[0].at;
  const total = timeline.reduce((sum, entry) => sum + entry.tokens, 0);
  return h(
    "figure.lanes.info",
    {},
    h("span", {}, "Tokens", h("b", {}, tokens(total))),
    chart.map(element),
    h("span"),
    end - start > 12 * HOUR_MS ? axis(moment(start), moment(end)) : axis(clock(start), clock(end)),
  );
}
