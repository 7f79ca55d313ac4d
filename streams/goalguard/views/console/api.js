// The gateway's HTTP API. The token lives only as long as a tab, and travels only in a header.

const TOKEN = "goalguard-token";
const READ_TIMEOUT_MS = 8000;
const ACT_TIMEOUT_MS = 30000;
const REPORT_TIMEOUT_MS = 660_000;

export class Refusal extends Error {
  /** @param {number} status 0 if the gateway did not answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const signedIn = () => sessionStorage.getItem(TOKEN) !== null;

// Tabs of this origin share a sign-in, with no copy on disk. So a link opens in a new tab already signed in, and a
// shared address that waits at the sign-in form goes on once the sign-in link is opened beside it.
const tabs = new BroadcastChannel(TOKEN);
const offerToken = () => tabs.postMessage({ offered: sessionStorage.getItem(TOKEN) });
tabs.onmessage = ({ data: { wanted, offered, ended } }) => {
  if (wanted && signedIn()) offerToken();
  else if (offered && !signedIn()) {
    sessionStorage.setItem(TOKEN, offered);
    dispatchEvent(new Event("signed-in-elsewhere"));
  } else if (ended && ended === sessionStorage.getItem(TOKEN)) dispatchEvent(new Event("signed-out-elsewhere"));
};
if (!signedIn()) tabs.postMessage({ wanted: true });

export function signOut() {
  tabs.postMessage({ ended: sessionStorage.getItem(TOKEN) });
  sessionStorage.removeItem(TOKEN);
}

/** @param {string} text A token, or a whole sign-in link. */
export function signIn(text) {
  // A header cannot hold other characters, and no token has any.
  sessionStorage.setItem(
    TOKEN,
    text
      .split("#token=")
      .at(-1)
      .replace(/[^!-~]/g, ""),
  );
  offerToken();
}

/** @param {Record<string, any>} params A list repeats its name; empty values are left out. */
export function query(params) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

/** @param {string} path @param {Record<string, any>} params */
export const get = (path, params = {}) => call(path + query(params), {}, READ_TIMEOUT_MS);

/** @param {string} path @param {Record<string, any>} params @returns {Promise<string>} */
export const getText = (path, params) => call(path + query(params), {}, REPORT_TIMEOUT_MS, "text");

/** @param {string} path @param {object} body */
export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) }, ACT_TIMEOUT_MS);

/** @param {string} path @param {RequestInit} options @param {number} timeoutMs @returns {Promise<any>} */
async function call(path, options, timeoutMs, form = "json") {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}`, "content-type": "application/json" };
  let response, answer;
  try {
    response = await fetch(`v1${path}`, { ...options, headers, signal: AbortSignal.timeout(timeoutMs) });
    answer = await (response.ok && form === "text" ? response.text() : response.json());
  } catch {
    throw new Refusal(0, "The gateway does not answer.");
  }
  if (!response.ok) throw new Refusal(response.status, answer.detail);
  return answer;
}
