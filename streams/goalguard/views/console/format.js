// Figures as people read them. Dollars arrive as decimal strings, and are shown without passing through a float.

const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });
const CENTS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const SMALL = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 4 });

/** @param {number} number */
export const count = (number) => number.toLocaleString("en-US");

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} number */
export const tokens = (number) =>
  Math.abs(number) < 10_000 ? count(number) : COMPACT.format(number).replace("K", "k");

/** @param {string} usd @param {boolean} estimated */
export const dollars = (usd, estimated = false) =>
  (estimated ? "~" : "") + (/^-?0\.0/.test(usd) ? SMALL : CENTS).format(usd);

/** @param {string} usd */
export const someDollars = (usd) => /[1-9]/.test(usd);

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.floor(Math.max(ms, 0) / 1000);
  const [minutes, hours, days] = [60, 3600, 86400].map((size) => Math.floor(seconds / size));
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  if (minutes >= 10) return `${minutes}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** The time that an answer describes. A stale one's clocks stand still. @param {any} view */
export const present = (view) => (view.state === "stale" ? view.asOf : view.now);

/** @param {number} at */
export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");

/** @param {number} at */
export function moment(at) {
  const date = new Date(at);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString("en-GB", { year, day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
}

/** @param {Record<string, string>} labels */
export const pairs = (labels) => Object.entries(labels).map(([name, value]) => `${name}=${value}`);

/** @param {{budget: string, scope: string}} pool */
export const poolName = (pool) => (pool.scope ? `${pool.budget} (${pool.scope})` : pool.budget);
