// Prices this host's own calls from its briefing, as the guard will when it hears of them.
import { ESTIMATED, HOUR_CACHE } from './constants.mjs'

export const PICOS_PER_MICRO = 1_000_000

/**
 * @param {import('./protocol.mjs').Briefing} briefing
 * @param {string} model As `provider/model`.
 * @param {number} inputTokens
 * @param {number} now
 * @returns {number[]} Picodollars a token, for each of the four buckets.
 */
export function ratesOf(briefing, model, inputTokens, now) {
  if (model.endsWith(HOUR_CACHE)) {
    const [input, output, read] = ratesOf(briefing, model.slice(0, -HOUR_CACHE.length), inputTokens, now)
    return [input, output, read, 2 * input]
  }
  const { prices, listed, fallback } = briefing
  const name = model.endsWith(ESTIMATED) ? model.slice(0, -ESTIMATED.length) : model
  const priced = [name, name.slice(name.indexOf('/') + 1)].find(each => Object.hasOwn(prices, each))
  if (priced) return prices[priced]
  const tariffs = Object.hasOwn(listed, name) ? listed[name] : []
  return tariffs.findLast(({ since, leastInput }) => since <= now && leastInput <= inputTokens)?.rates ?? fallback
}
