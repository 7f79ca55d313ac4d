// What people's turns on this host have had beyond the allowance. It is one list for all the sessions and processes
// of a home, which `memory.mjs` keeps. Pure.

/**
 * @typedef {import('./protocol.mjs').Briefing} Briefing
 * @typedef {import('./protocol.mjs').Reserve} Reserve
 * @typedef {{ tokens: number, usd: number }} Amount
 * @typedef {{ at: number, answer?: true, budget?: string, tokens?: number, usd?: number, left?: Reserve }} Draw
 *   An answer with no tools; or spend from the host's reserve of a budget; or what the guard said is left of that.
 */

const HOUR_MS = 3_600_000

/** @param {Draw[]} draws @param {number} now */
export function answersInLastHour(draws, now) {
  return draws.filter(({ at, answer }) => answer && Math.abs(now - at) < HOUR_MS).length
}

/** @param {Amount} spent @param {Briefing} briefing @param {number} now @returns {Draw[]} */
export function onReserve(spent, { reserves }, now) {
  return Object.keys(reserves).map(budget => ({ at: now, budget, ...spent }))
}

/**
 * What is news in an answer's word of each budget. Until a budget is nearly spent, nothing is.
 * @param {Record<string, Reserve>} unspent @param {Briefing} briefing @param {{ draws: () => Draw[], timeOfDay: number }} seen
 * @returns {Draw[]}
 */
export function ofUnspent(unspent, briefing, { draws, timeOfDay }) {
  return Object.entries(unspent).flatMap(([budget, left]) => {
    if (!Object.hasOwn(briefing.reserves, budget)) return []
    const known = inWindow(draws(), briefing, budget, timeOfDay).left
    return known.tokens === left.tokens && known.usd === left.usd ? [] : { at: timeOfDay, budget, left }
  })
}

/** Whether every budget's reserve has that much left. @param {Draw[]} draws @param {Briefing} briefing @param {Amount} need @param {number} now */
export function reserveFits(draws, briefing, need, now) {
  return Object.entries(briefing.reserves).every(([budget, { amount }]) => {
    const { recent, left } = inWindow(draws, briefing, budget, now)
    return /** @type {const} */ (['tokens', 'usd']).every(unit => {
      const total = recent.reduce((sum, draw) => sum + (draw[unit] ?? 0), Math.max(need[unit], 1))
      return total <= Math.min(amount[unit] ?? Infinity, left[unit] ?? Infinity)
    })
  })
}

/** @param {Draw[]} draws @param {Briefing} briefing @param {string} budget @param {number} now */
function inWindow(draws, { reserves }, budget, now) {
  const { amount, resetsAt, windowMs } = reserves[budget]
  // Offline, the windows after the one that the host was told of are taken to be as long.
  const start = resetsAt + Math.floor((now - resetsAt) / windowMs) * windowMs
  const recent = draws.filter(draw => draw.budget === budget && draw.at >= start)
  return { recent, left: recent.findLast(draw => draw.left)?.left ?? amount }
}
