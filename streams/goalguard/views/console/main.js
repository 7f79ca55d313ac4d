// Chooses the page from the address, and keeps it fresh. When a read fails, the last data stays, marked as stale.

import { Refusal, get, signIn, signOut, signedIn } from "./api.js";
import * as audit from "./audit.js";
import * as budgets from "./budgets.js";
import { h, update } from "./dom.js";
import * as fleet from "./fleet.js";
import { mayAct, signInForm, staleness, standingHalt, top } from "./frame.js";
import * as grants from "./grants.js";
import * as instances from "./instances.js";
import { href, nothing } from "./parts.js";
import * as policy from "./policy.js";
import * as session from "./session.js";
import * as sessions from "./sessions.js";

/**
 * @typedef {object} Context
 * @property {Record<string, string>} params
 * @property {(params: Record<string, any>) => void} refine Changes the address and stays on the page.
 * @property {boolean} mayAct
 * @property {any} me
 */

const REFRESH_MS = 2000;
const PAGES = new Map(Object.entries({ "": fleet, sessions, session, instances, budgets, grants, policy, audit }));
const [header, banners, main] = ["top", "banners", "page"].map((id) => document.getElementById(id));

let place = { name: "", params: {} };
let me, data, failure, timer;
let halts = [];
let turn = 0; // answers to any earlier turn's requests are dropped

function readAddress() {
  if (location.hash.startsWith("#token=")) {
    signIn(location.hash);
    me = undefined;
    history.replaceState(null, "", href(""));
  }
  const [name, query] = location.hash.slice(2).split("?");
  place = { name: PAGES.has(name) ? name : "", params: Object.fromEntries(new URLSearchParams(query)) };
  document.title = `${PAGES.get(place.name).title(place.params)} · goalguard`;
}

function navigate() {
  const before = place;
  readAddress();
  const search = document.getElementById("search");
  if (me && search && place.name === before.name) {
    search.value = place.params.label ?? place.params.q ?? "";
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
  history.replaceState(null, "", href(place.name, params));
  readAddress();
  refresh();
}

async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  if (!signedIn()) return draw();
  // Halts need no Redis, so they stay current, and can be released, when the page itself cannot be read.
  const [who, standing, page] = await Promise.allSettled([
    me ?? get("/me"),
    get("/halts"),
    PAGES.get(place.name).load(place.params),
  ]);
  if (mine !== turn) return;
  if ([401, 403].includes(standing.reason?.status)) return leave(standing.reason);
  me = who.value;
  halts = standing.value?.halts ?? halts;
  data = page.value ?? data;
  failure = page.reason;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  draw();
}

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
  const mistake = failure?.status >= 400 && failure?.status < 500; // in what was asked, not in the stack
  const freshness = failure && !mistake ? (data ? "stale" : "unavailable") : (data?.view.state ?? "loading");
  document.body.dataset.freshness = freshness;
  update(
    header,
    top(me, place.name, freshness, () => leave()),
  );
  const now = data?.view.now ?? Date.now();
  update(
    banners,
    mistake ? data && h("p.banner.warn", {}, failure.message) : staleness(data?.view, failure?.message),
    me && halts.map((progress) => standingHalt(me, progress, now)),
  );
  if (!signedIn()) {
    update(main, signInForm(failure?.message, enter));
    main.querySelector("input").focus();
  } else if (data) {
    update(main, PAGES.get(place.name).draw(data, { params: place.params, refine, mayAct: mayAct(me), me }));
  } else {
    update(main, h("section.panel.absent", {}, nothing(failure?.message ?? "Loading…")));
  }
}

addEventListener("hashchange", navigate);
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
  if (data && Date.now() - data.view.now > 5 * REFRESH_MS) failure = new Refusal(0, "Refreshing.");
  draw();
  refresh();
});
navigate();
