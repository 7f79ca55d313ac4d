// What surrounds every page: navigation, how fresh the data is, standing halts, and signing in.

import { halt, reach, release } from "./actions.js";
import { h } from "./dom.js";
import { clock, moment, pairs, span } from "./format.js";
import { reportLink } from "./incident.js";
import { href, prose } from "./parts.js";
import { singleSignOn } from "./single-sign-on.js";

const PLACES = {
  "": "Fleet",
  sessions: "Sessions",
  instances: "Instances",
  budgets: "Budgets",
  stops: "Stops",
  grants: "Grants",
  policy: "Policy",
  audit: "Audit",
};
const TONES = { live: "good", loading: "calm", rebuilding: "warn", refused: "warn", stale: "bad", unavailable: "bad" };

/** @param {any} me */
export const mayAct = (me) => ["admin", "lead"].includes(me?.role);

/** @param {any} me @param {string} page @param {string} freshness @param {() => void} leave */
export function top(me, page, freshness, leave) {
  const brand = h("span.brand", {}, h("img", { src: "console/icon.svg", alt: "" }), "goalguard");
  if (!me) return brand;
  const here = page === "session" ? "sessions" : page;
  const link = ([name, text]) => h("a", { href: href(name), "aria-current": name === here && "page" }, text);
  return [
    brand,
    h("nav", { "aria-label": "Pages" }, Object.entries(PLACES).map(link)),
    h(`span.pulse.${TONES[freshness]}`, { id: "freshness" }, freshness),
    h("span.who", {}, [`${me.name} (${me.role})`, ...pairs(me.labels)].join(" ")),
    mayAct(me) && h("button.small.stop", { "data-key": "halt", onclick: () => halt(me) }, "Halt…"),
    h("button.small", { onclick: leave }, "Sign out"),
  ];
}

/** @param {any} view @param {string | undefined} failure */
export function staleness(view, failure) {
  if (!view || (!failure && view.state === "live")) return null;
  if (!failure && view.state === "rebuilding")
    return h("p.banner.warn", {}, h("b", {}, "Rebuilding."), ` ${view.message}`);
  const since = view.now - view.asOf > 12 * 3_600_000 ? moment(view.asOf) : clock(view.asOf);
  return h("p.banner.bad", {}, h("b", {}, `Stale: this is as of ${since}.`), " ", prose(failure ?? view.message));
}

/** @param {any} progress @param {number} now */
export function standingHalt(progress, now) {
  const { halt: standing, mayRelease, confirmations } = progress;
  const story = ` ${standing.who}, ${span(now - standing.at)} ago: “${standing.reason}”. ${confirmations}`;
  return h(
    "div.banner.halt.bad",
    { "data-key": standing.id, "aria-live": "off" },
    h("span", {}, h("b", {}, `Halted: ${reach(standing.labels)}.`), story, " ", reportLink(standing.at, standing.labels)),
    mayRelease && h("button.small", { onclick: () => release(standing) }, "Release…"),
  );
}

/** @param {string | undefined} problem @param {(token: string) => void} enter */
export function signInForm(problem, enter) {
  const onsubmit = (event) => {
    event.preventDefault();
    enter(event.target.elements.token.value);
  };
  return h(
    "form.panel.sign-in",
    { onsubmit },
    h("h1", {}, "Sign in"),
    singleSignOn(),
    h(
      "p",
      {},
      prose("Open the link that `goalguard up` printed, or paste a token from an admin. It stays in this browser's open tabs."),
    ),
    h("label.field", {}, "Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
    h("p.problem", { role: "alert" }, problem),
    h("div.buttons", {}, h("button.primary", {}, "Sign in")),
  );
}
