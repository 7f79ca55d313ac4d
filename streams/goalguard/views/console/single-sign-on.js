// Signing in with the company's identity provider, by OpenID Connect's code flow with PKCE. The page leaves for the
// provider and comes back with a code, which the gateway redeems.

import { get, post, signIn } from "./api.js";
import { h } from "./dom.js";

/** @typedef {import("./api.js").Refusal} Refusal */

const PENDING = "goalguard-sign-in";
const redirectUri = location.origin + location.pathname;

/** The provider's address, once it is known that the gateway has one. @type {string | undefined} */
let provider;
/** Why the last attempt failed. @type {string | undefined} */
let problem;

/** @param {Uint8Array} bytes */
function base64url(bytes) {
  const text = btoa(String.fromCharCode(...bytes));
  return text.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

const randomWord = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

async function leaveForProvider() {
  const [verifier, state] = [randomWord(), randomWord()];
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  sessionStorage.setItem(PENDING, JSON.stringify({ verifier, state, page: location.hash }));
  const query = { redirect_uri: redirectUri, state, code_challenge: base64url(new Uint8Array(digest)) };
  location.assign(`${provider}&${new URLSearchParams(query)}`);
}

/** If the provider has just sent the browser back, this signs in and returns to the page that was asked for. */
export async function finishSignIn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const { verifier, state, page = "" } = JSON.parse(sessionStorage.getItem(PENDING) ?? "{}");
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", redirectUri + page);
  // Without this check, a link from someone else could sign this tab in as them.
  if (answer.get("state") !== state) problem = "That sign-in did not begin in this tab. Try again.";
  else if (answer.has("error"))
    problem = `The sign-in was refused: ${answer.get("error_description") ?? answer.get("error")}.`;
  else {
    try {
      signIn((await post("/login", { code: answer.get("code"), verifier, redirectUri })).token);
    } catch (refusal) {
      problem = /** @type {Refusal} */ (refusal).message;
    }
  }
}

/** Asks the gateway whether it has a provider. The page is drawn first, as a provider may be slow. */
export async function findProvider() {
  try {
    provider = (await get("/login")).url;
  } catch (refusal) {
    const { status, message } = /** @type {Refusal} */ (refusal);
    if (status === 503) problem = message;
  }
  // A browser gives no `crypto.subtle` to other pages.
  if (provider && !isSecureContext) [provider, problem] = [undefined, "Single sign-on needs an https:// address."];
}

export function singleSignOn() {
  // The keys keep these apart from the form's own elements, as they may appear after it was drawn.
  const button = { type: "button", "data-key": "provider", onclick: leaveForProvider };
  return [
    provider && h("button.primary", button, "Continue with single sign-on"),
    problem && h("p.problem", { role: "alert", "data-key": "provider" }, problem),
  ];
}
