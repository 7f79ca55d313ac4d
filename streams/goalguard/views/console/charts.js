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

/** A session's tokens, rounds, jobs, children and decisions on one time axis. @param {any[]} entries @param {number} end */
export function sessionChart(entries, end) {
  const start = entries[0].at;
  const x = (at) => (100 * (at - start)) / Math.max(end - start, 1);
  const total = entries.reduce((sum, entry) => sum + entry.tokens, 0);
  const lane = (name, shapes) =>
    shapes.length > 0 && [h("span", {}, name), h("svg.lane", { "aria-hidden": "true" }, shapes)];
  const block = (classes, from, to, text) =>
    h(
      `rect.${classes}`,
      { x: `${x(from)}%`, width: `${Math.max(x(to) - x(from), 0.3)}%`, height: "100%", rx: 2 },
      h("title", {}, text),
    );
  const until = (entry, ends) => entries.slice(entries.indexOf(entry) + 1).find(ends)?.at ?? end;
  const spendEnds = (entry) => entry.until ?? until(entry, (next) => next.kind === "round");
  const work = (kind) =>
    entries
      .filter((entry) => entry.kind === kind && entry.pending)
      .map((entry) =>
        block(
          "warn",
          entry.at,
          until(entry, (next) => next.kind === kind),
          entry.text,
        ),
      );
  const rounds = entries.filter((entry) => entry.kind === "round");
  const dot = (entry) =>
    h(`circle.${tone(entry.decision.action)}`, { cx: `${x(entry.at)}%`, cy: "50%", r: 5 }, h("title", {}, entry.text));
  let spent = 0;
  const y = () => 100 - (100 * spent) / (total * HEADROOM);
  const points = entries
    .filter((entry) => entry.tokens)
    .flatMap((entry) => {
      const before = [x(entry.at), y()];
      spent += entry.tokens;
      return [before, [x(spendEnds(entry)), y()]];
    });
  return h(
    "figure.lanes.info",
    {},
    total > 0 && [
      h("span", {}, "Tokens", h("b", {}, tokens(total))),
      h(
        "svg.plot",
        { ...PLOT, role: "img", "aria-label": "Tokens over time" },
        curve([[0, 100], ...points, [100, y()]]),
      ),
    ],
    lane(
      "Rounds",
      rounds.map((entry) => block(entry.calls === 0 ? "calm" : "info", entry.at, spendEnds(entry), entry.text)),
    ),
    lane("Jobs", work("jobs")),
    lane("Children", work("children")),
    lane("Decisions", entries.filter((entry) => entry.decision && !entry.routine).map(dot)),
    h("span"),
    end - start > 12 * HOUR_MS ? axis(moment(start), moment(end)) : axis(clock(start), clock(end)),
  );
}
