// Signing in with the company's identity provider, by OpenID Connect's code flow with PKCE. The page leaves for the
// provider and comes back with a code, which the gateway redeems.

import { get, post, signIn } from "./api.js";
import { h } from "./dom.js";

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
  else if (answer.has("error")) problem = `The sign-in was refused: ${answer.get("error_description") ?? answer.get("error")}`;
  else {
    try {
      signIn((await post("/login", { code: answer.get("code"), verifier, redirectUri })).token);
    } catch (refusal) {
      problem = refusal.message;
    }
  }
}

/** Asks the gateway whether it has a provider. Most of what is shown does not wait for this. */
export async function findProvider() {
  try {
    provider = (await get("/login")).url;
    if (!isSecureContext) [provider, problem] = [undefined, "Single sign-on needs the console to be served over HTTPS."];
  } catch (refusal) {
    if (refusal.status !== 404) problem = refusal.message;
  }
}

export function singleSignOn() {
  return [
    provider && h("button.primary", { type: "button", onclick: leaveForProvider }, "Sign in with single sign-on"),
    problem && h("p.problem", { role: "alert" }, problem),
  ];
}
