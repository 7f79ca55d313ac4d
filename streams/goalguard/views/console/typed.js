// Reads what an operator types into a dialog. Each throws an error that says how to write it.

/** @type {Record<string, number>} */
const SCALES = { "": 1, k: 1e3, m: 1e6, b: 1e9 };
/** @type {[RegExp, number][]} */
const UNITS = [
  [/^(w|weeks?)$/i, 604_800_000],
  [/^(d|days?)$/i, 86_400_000],
  [/^(h|hrs?|hours?)$/i, 3_600_000],
  [/^(m|[Mm]ins?|[Mm]inutes?)$/, 60_000], // a capital M could be months
  [/^(s|secs?|seconds?)$/i, 1000],
];
const SPAN = /(\d+(?:\.\d+)?) ?([a-z]+) ?/gi;

/** @param {string} text @returns {string | null} */
export function readDollars(text = "") {
  if (!text.trim()) return null;
  const [, digits] = /^\$? ?(\d{1,9}(\.\d{1,12})?)$/.exec(text.trim()) ?? [];
  // Many people would mean twelve hundred by 1.200.
  if (!digits || /^[1-9]\d{0,2}\.\d{3}$/.test(text.trim()))
    throw new Error("Write dollars like 50 or 12.50, with no separators.");
  return digits;
}

/** @param {string} text @returns {number | null} */
export function readTokens(text = "") {
  if (!text.trim()) return null;
  const [, digits, scale = ""] = /^(\d+|\d+(?:\.\d+)?(?= ?[kmb]))(?: ?([kmb]))?$/i.exec(text.trim()) ?? [];
  if (!digits) throw new Error("Write tokens like 500000, 500k or 2M.");
  return Math.round(Number(digits) * SCALES[scale.toLowerCase()]);
}

/** @param {string} text @returns {number | null} Milliseconds. */
export function readDuration(text = "") {
  if (!text.trim()) return null;
  let ms = 0;
  const rest = text.trim().replace(SPAN, (_, digits, word) => {
    ms += Number(digits) * (UNITS.find(([pattern]) => pattern.test(word))?.[1] ?? NaN);
    return "";
  });
  if (rest || !(ms >= 1)) throw new Error("Write how long it lasts like 90m, 4 hours or 7d.");
  return Math.round(ms);
}

/** @param {string} text Pairs, apart by commas or spaces. A value may hold both. */
export function readLabels(text) {
  /** @type {Record<string, string>} */
  const labels = {};
  for (const pair of text
    .trim()
    .split(/[\s,]+(?=[A-Za-z][\w.-]*\s*=)/)
    .filter(Boolean)) {
    const [, name, value] = /^([A-Za-z][\w.-]*)\s*=\s*(.+)$/.exec(pair) ?? [];
    if (!name) throw new Error("Write labels like team=payments, env=ci.");
    if (Object.hasOwn(labels, name)) throw new Error(`${name} is given twice. Give it one value.`);
    labels[name] = value;
  }
  return labels;
}
