// What the connector says when it stops work by itself, with no guard to ask. Each text gives the cause and what to do.
import { amount } from './figures.mjs'
import { inForce } from './stretch.mjs'

/**
 * @typedef {import('./protocol.mjs').Decision} Decision
 * @typedef {import('./offline.mjs').Lack} Lack
 * @typedef {import('./session.mjs').Session} Session
 */

const MICROS_PER_USD = 1_000_000
const BY_ITSELF = 'Work goes on by itself when the guard is back.'

/**
 * The pause or refusal for a round or a call that the allowance does not cover.
 * @param {Session} session
 * @param {Lack} lack
 * @param {boolean} [attended] The call was for a person's own message.
 * @returns {Decision}
 */
export function alone(session, { cause, key = '' }, attended = false) {
  const { briefing, allowance } = session.channel.keeper
  if (cause === 'limit') {
    const { code, unit } = briefing.counting[key]
    const limit = `${key}, which is ${amount(allowance.fresh[key] / (unit === 'usd' ? MICROS_PER_USD : 1), unit)}`
    if (inForce(session.goal.read())) return outOfContact(`this goal has reached ${limit}. /goal resume renews it.`)
    const message = `goalguard: the work that you last asked for has reached ${limit}. Your next message starts afresh.`
    return { action: 'block', code, message }
  }
  if (cause === 'halted')
    return outOfContact('an operator had halted this host. Work goes on when the guard is back and the halt is lifted.')
  if (cause === 'contact') {
    const again = `/goal resume lets it run up to ${allowance.offlineRounds} more rounds alone.`
    return outOfContact(`this goal has run all the rounds that it may run alone. ${BY_ITSELF} ${again}`)
  }
  if (cause === 'stopped') return outOfContact("it had stopped this session's model calls. A message of yours lifts that.")
  if (!attended) return outOfContact(`this session holds no more of a shared budget. ${BY_ITSELF}`)
  return outOfContact(
    "this host has used up its reserve of a shared budget. Send your message again when the guard is back, or in the " +
      "budget's next window.",
  )
}

/** @param {string} why @returns {Decision} */
function outOfContact(why) {
  return { action: 'pause', code: 'out-of-contact', message: `The guard cannot be reached, and ${why}` }
}
