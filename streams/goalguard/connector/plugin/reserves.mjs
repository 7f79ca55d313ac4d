// What people's turns on this host have drawn on each budget while the guard could not be reached. Pure.

/**
 * @typedef {import('./protocol.mjs').Briefing} Briefing
 * @typedef {import('./protocol.mjs').Reserve} Reserve
 * @typedef {{ window: number, tokens: number, usd: number, left: Reserve | null }} Drawn
 *   `window` is when it ends. `left` is as last heard in it, if that was less than the whole reserve.
 * @typedef {Record<string, Drawn>} Drawings By budget.
 */

/**
 * The drawings after an answer has said what is left of each budget.
 * @param {Drawings} drawings @param {Briefing} briefing @param {Record<string, Reserve>} left @param {number} now
 * @returns {Drawings}
 */
export function heard(drawings, { reserves }, left, now) {
  const after = { ...drawings }
  for (const [name, { tokens, usd }] of Object.entries(left)) {
    if (!Object.hasOwn(reserves, name)) continue
    const { amount } = reserves[name]
    const whole = tokens === amount.tokens && usd === amount.usd
    after[name] = { ...current(drawings[name], reserves[name], now), left: whole ? null : { tokens, usd } }
  }
  return after
}

/**
 * The drawings after that much more was spent.
 * @param {Drawings} drawings @param {Briefing} briefing @param {number} tokens @param {number} usd @param {number} now
 * @returns {Drawings}
 */
export function drawn(drawings, { reserves }, tokens, usd, now) {
  const after = Object.entries(reserves).map(([name, reserve]) => {
    const was = current(drawings[name], reserve, now)
    return [name, { ...was, tokens: was.tokens + tokens, usd: was.usd + usd }]
  })
  return Object.fromEntries(after)
}

/**
 * Whether every budget's reserve has that much left.
 * @param {Drawings} drawings @param {Briefing} briefing @param {number} tokens @param {number} usd @param {number} now
 */
export function fits(drawings, { reserves }, tokens, usd, now) {
  return Object.entries(reserves).every(([name, reserve]) => {
    const soFar = current(drawings[name], reserve, now)
    return [reserve.amount, soFar.left ?? reserve.amount].every(
      most =>
        soFar.tokens + Math.max(tokens, 1) <= (most.tokens ?? Infinity) &&
        soFar.usd + Math.max(usd, 1) <= (most.usd ?? Infinity),
    )
  })
}

/** @param {Drawn | undefined} known @param {Briefing['reserves'][string]} reserve @param {number} now @returns {Drawn} */
function current(known, { resetsAt, windowMs }, now) {
  const window = now < resetsAt ? resetsAt : resetsAt + (Math.floor((now - resetsAt) / windowMs) + 1) * windowMs
  // Months, and days on which the clocks change, differ in length, so a window's end is known only roughly.
  if (known && window - known.window < windowMs / 2) return known
  return { window, tokens: 0, usd: 0, left: null }
}
