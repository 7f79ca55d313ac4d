// Tells a lead or admin, on every page, that a developer's request waits for their answer.

import { get } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { href } from "./parts.js";

const EVERY_MS = 5000;

/** @type {any[]} */
let open = [];
let askedAt = 0;
let turn = 0; // an answer to an earlier turn may be for another token

/** Reads them again if it is time to. No page waits for this, since it is slow while Kafka is down. */
export async function refreshRequests() {
  if (Date.now() - askedAt < EVERY_MS) return;
  askedAt = Date.now();
  const mine = ++turn;
  // The page itself says when the gateway cannot be read.
  const answer = await get("/requests", {}).catch(() => ({ requests: open }));
  if (mine === turn) open = answer.requests;
}

export function requestsBanner() {
  if (!open.length) return null;
  const [latest] = open;
  const heading = `${plural(open.length, "request")} for more budget.`;
  const story = ` ${latest.session.split("/")[0]} asks for ${latest.amount} more of ${latest.poolName}.`;
  return h(
    "div.banner.halt.warn",
    { "data-key": "requests" },
    h("span", {}, h("b", {}, heading), story),
    h("a.button", { href: href("grants", {}) }, "Answer"),
  );
}

export function forgetRequests() {
  [open, askedAt] = [[], 0];
  turn++;
}

addEventListener("signed-out", forgetRequests);
addEventListener("acted", () => (askedAt = 0));
