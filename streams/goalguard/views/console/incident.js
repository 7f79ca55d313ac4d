// The incident report for the time round a spike or a halt. The gateway writes it, as `goalguard replay --html` does.

import { getText } from "./api.js";
import { withView } from "./deeds.js";
import { h } from "./dom.js";
import { clock, pairs } from "./format.js";
import { href, tabs } from "./parts.js";

const HOUR_MS = 3_600_000;
const HOURS = ["2", "12", "72"]; // how far the report reaches before and after its moment

/** @type {Promise<{file: string, html: string, madeAt: number}> | undefined} */
let report;
// A report takes seconds to make, so it is not made again with each refresh, but only on coming to its address.
for (const name of ["hashchange", "signed-out"]) addEventListener(name, () => (report = undefined));

/** A halt on part of a team links to the whole team, whose alert and usual rate belong in the story.
 * @param {number} at @param {Record<string, string>} labels
 */
export const reportLink = (at, labels = {}) =>
  h("a", { href: href("incident", { at, label: pairs(labels.team ? { team: labels.team } : labels) }) }, "Report");

export const title = () => "Incident report";

/** @param {Record<string, any>} params */
export async function load(params) {
  report ??= make(params);
  return withView(await report);
}

/** @param {Record<string, any>} params */
async function make({ at = Date.now(), hours = HOURS[0], label }) {
  const [since, until] = [-1, 1].map((side) => String(Number(at) + side * Number(hours) * HOUR_MS));
  const html = await getText("/incident", { label, since, until: Number(until) < Date.now() && until });
  return { html, file: URL.createObjectURL(new Blob([html], { type: "text/html" })), madeAt: Date.now() };
}

/** @param {{file: string, html: string, madeAt: number}} data @param {import("./main.js").Context} context */
export function draw({ file, html, madeAt }, { params }) {
  /** @type {[string, string][]} */
  const periods = HOURS.map((hours) => [hours, `±${hours}h`]);
  const save = h("a", { href: file, download: "incident.html" }, "Save");
  return [
    h(
      "div.filters",
      {},
      tabs("Period", periods, params.hours ?? HOURS[0], (hours) => href("incident", { ...params, hours })),
      h("span", {}, `As of ${clock(madeAt)}, your time. `, save),
    ),
    inOwnStyles(html, file),
  ];
}

/** Shows the report in a shadow tree, so that its styles and the console's stay apart. The gateway has escaped its text.
 * @param {string} html @param {string} key
 */
function inOwnStyles(html, key) {
  const holder = h("div", { "data-key": key });
  if (document.querySelector(`[data-key="${key}"]`)) return holder; // which `update` drops for the one on the page
  // The console's content security policy refuses a <style> element, so the sheet is made by script.
  const [, css, body] = html.split(/<\/?style>/);
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  const root = holder.attachShadow({ mode: "open" });
  root.adoptedStyleSheets = [sheet];
  root.append(...new DOMParser().parseFromString(body, "text/html").body.children);
  return holder;
}
