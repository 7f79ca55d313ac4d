// Chooses the page from the address, and keeps it fresh. When a read fails, the last data stays, marked as stale,
// but only under the filters that selected it.

import { Refusal, get, signIn, signOut, signedIn } from "./api.js";
import * as audit from "./audit.js";
import * as budgets from "./budgets.js";
import { h, update } from "./dom.js";
import * as fleet from "./fleet.js";
import { present } from "./format.js";
import { mayAct, signInForm, staleness, standingHalt, top } from "./frame.js";
import * as grants from "./grants.js";
import * as incident from "./incident.js";
import * as instances from "./instances.js";
import { forgetRequests, refreshRequests, requestsBanner } from "./open-requests.js";
import { href, nothing, prose, searchText } from "./parts.js";
import * as policy from "./policy.js";
import * as session from "./session.js";
import * as sessions from "./sessions.js";
import { findProvider, finishSignIn } from "./single-sign-on.js";
import * as stops from "./stops.js";

/**
 * @typedef {object} Context
 * @property {Record<string, any>} params Each is text, but for `label`, which is a list.
 * @property {(params: Record<string, any>) => void} refine Changes the address and stays on the page.
 * @property {number} now The time that the data describes, which stands still while it is stale.
 * @property {boolean} mayAct
 * @property {any} me
 */

const REFRESH_MS = 1000;
const HIDDEN_MS = 10_000;
const PATIENCE_MS = 200; // the last filter's rows may stay so long, or each letter typed would make the list flicker
const PAGES = new Map(
  Object.entries({ "": fleet, sessions, session, instances, budgets, stops, grants, policy, audit, incident }),
);
const [header, banners, main] = ["top", "banners", "page"].map((id) => document.getElementById(id));

let place = { name: "", params: {} };
let me, data, failure, timer;
let dataOf, asked; // the address that the data is of, and the one that was last asked for
let halts = [];
/** @type {string | undefined} That Kafka has lost its data, and with it any halts. */
let lost;
let turn = 0; // answers to any earlier turn's requests are dropped
const scrolls = new Map(); // how far each entry of the browser's history was scrolled when it was left
let entry, scrollBack;

function readAddress() {
  if (location.hash.startsWith("#token=")) {
    signIn(location.hash);
    me = undefined;
    forgetRequests();
    history.replaceState(history.state, "", href(place.name, place.params));
  }
  const [name, query] = location.hash.slice(2).split("?");
  const given = new URLSearchParams(query);
  place = { name: PAGES.has(name) ? name : "", params: { ...Object.fromEntries(given), label: given.getAll("label") } };
  document.title = `${PAGES.get(place.name).title(place.params)} · goalguard`;
}

function navigate() {
  const before = place;
  scrolls.set(entry, scrollY);
  entry = history.state?.entry ?? Math.random();
  scrollBack = scrolls.get(entry) ?? history.state?.scrolled;
  history.replaceState({ entry }, "");
  readAddress();
  const search = document.getElementById("search");
  if (me && search && place.name === before.name) {
    search.value = searchText(place.params);
  } else {
    data = failure = undefined;
    main.replaceChildren();
    if (place.name !== before.name) main.focus({ preventScroll: true });
    draw();
  }
  scrollTo(0, 0);
  refresh();
}

/** @param {Record<string, any>} params */
function refine(params) {
  history.replaceState(history.state, "", href(place.name, params));
  readAddress();
  refresh();
}

async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  if (!signedIn()) return draw();
  const address = location.hash;
  if (asked !== address) failure = undefined;
  asked = address;
  if (dataOf !== address) timer = setTimeout(draw, PATIENCE_MS);
  // Halts need no Redis, so they stay current, and can be released, when the page itself cannot be read.
  const [who, standing, page] = await Promise.allSettled([
    me ?? get("/me"),
    get("/halts"),
    PAGES.get(place.name).load(place.params, dataOf === address ? data : undefined),
  ]);
  if (mine !== turn) return;
  clearTimeout(timer);
  if ([401, 403].includes(standing.reason?.status)) return leave(standing.reason);
  me = who.value;
  if (mayAct(me)) refreshRequests();
  halts = standing.value?.halts ?? halts;
  if (standing.value) lost = standing.value.lost;
  failure = page.reason;
  if (page.value) [data, dataOf] = [page.value, address];
  else if (isMistake(failure)) dataOf = undefined;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  draw();
  if (page.value && scrollBack) scrollTo(0, scrollBack);
  if (page.value) scrollBack = undefined;
}

/** Whether the fault is in what was asked, not in the stack. @param {Refusal} [refusal] */
const isMistake = (refusal) => refusal?.status >= 400 && refusal?.status < 500;

/** @param {Refusal} [cause] */
function leave(cause) {
  signOut();
  dispatchEvent(new Event("signed-out"));
  [me, data, halts, failure] = [undefined, undefined, [], cause];
  refresh();
}

/** @param {string} token */
function enter(token) {
  signIn(token);
  navigate();
}

function draw() {
  const selected = dataOf === location.hash ? data : undefined;
  const failed = isMistake(failure) ? "refused" : selected ? "stale" : "unavailable";
  const freshness = failure ? failed : (selected?.view.state ?? "loading");
  document.body.dataset.freshness = freshness;
  update(
    header,
    top(me, place.name, freshness, () => leave()),
  );
  update(
    banners,
    staleness(selected?.view, failure?.message),
    me && lost && h("p.banner.bad", {}, prose(lost)),
    me && halts.map((progress) => standingHalt(progress, selected?.view.now ?? Date.now())),
    place.name !== "grants" && requestsBanner(),
  );
  if (!signedIn()) {
    update(main, signInForm(failure?.message, enter));
    main.querySelector("input").focus();
    return;
  }
  const context = { params: place.params, refine, mayAct: mayAct(me), me, now: data && present(data.view) };
  const parts = data ? PAGES.get(place.name).draw(data, context) : [];
  if (selected) return update(main, parts);
  // The filters stay, so that they can be put right, but nothing that earlier ones selected does.
  const filters = h("div", {}, parts).querySelectorAll(":scope > :is(h1, .filters)");
  for (const each of filters) each.querySelectorAll(".tab b").forEach((count) => count.remove());
  update(main, [...filters], h("section.panel.absent", {}, nothing(failure?.message ?? "Loading…")));
}

history.scrollRestoration = "manual"; // the browser would scroll before the rows are there
addEventListener("hashchange", navigate);
addEventListener("beforeunload", () => history.replaceState({ entry, scrolled: scrollY }, ""));
addEventListener("signed-in-elsewhere", navigate);
addEventListener("signed-out-elsewhere", () => leave());
addEventListener("acted", refresh);
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.closest("input, dialog")) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden || !signedIn()) return;
  // A hidden tab is not refreshed, so what it holds must not pass for live.
  if (data && Date.now() - data.view.now > HIDDEN_MS) failure = new Refusal(0, "Refreshing.");
  draw();
  refresh();
});
await finishSignIn();
navigate();
findProvider().then(() => signedIn() || draw());
