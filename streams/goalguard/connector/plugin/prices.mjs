// Prices this host's own calls from its briefing, as the guard will when it hears of them.
import { ESTIMATED } from './constants.mjs'

export const PICOS_PER_MICRO = 1_000_000

/**
 * @param {import('./protocol.mjs').Briefing} briefing
 * @param {string} model As `provider/model`.
 * @param {number} inputTokens
 * @param {number} now
 * @returns {number[]} Picodollars a token, for each of the four buckets.
 */
export function ratesOf({ prices, listed, fallback }, model, inputTokens, now) {
  const name = model.endsWith(ESTIMATED) ? model.slice(0, -ESTIMATED.length) : model
  const priced = [name, name.slice(name.indexOf('/') + 1)].find(each => Object.hasOwn(prices, each))
  if (priced) return prices[priced]
  const tariffs = Object.hasOwn(listed, name) ? listed[name] : []
  return tariffs.findLast(({ since, leastInput }) => since <= now && leastInput <= inputTokens)?.rates ?? fallback
}
