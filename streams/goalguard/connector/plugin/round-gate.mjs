// No goal round starts before the guard has judged the last one, unless the guard cannot be reached.
import { outOfContact, roundLacks } from './allowance.mjs'
import { notice } from './harness.mjs'

/** @typedef {import('./step.mjs').Verdict} Verdict */

/** @param {import('./step.mjs').Step} step @returns {Promise<Verdict>} */
export async function roundGate(step) {
  const { session } = step
  const { channel } = session
  if (step.stale) return 'void'
  const summary = session.round.freeze()
  const gate = channel.open('round', summary)
  try {
    for (;;) {
      // A pause or block is written to the goal as it arrives, which makes the round stale.
      const interruption = step.interruption(false)
      if (interruption) return interruption
      if (gate.decision?.action === 'allow') {
        if (gate.decision.message) step.warning = notice(session.agent, gate.decision.message)
        return 'go'
      }
      if (gate.decision) return 'refuse'
      if (channel.alone) return decideAlone(session, summary)
      await session.nextChange(step.signal)
    }
  } finally {
    channel.close(gate)
  }
}

/**
 * @param {import('./session.mjs').Session} session
 * @param {import('./protocol.mjs').Round} [last]
 * @returns {Verdict}
 */
function decideAlone(session, last) {
  const { channel, decisions } = session
  const goal = /** @type {import('./protocol.mjs').Goal} */ (session.goal.read())
  const lacks = roundLacks(channel.allowance, goal, session.meter, channel.roundsAlone)
  const work = session.work.awaited(channel.allowance)
  const idled = last?.calls === 0 && last.number > decisions.overdueAt
  if (lacks) {
    decisions.apply(outOfContact(lacks))
  } else if (work.any && (!work.overdue || idled)) {
    decisions.apply({ action: 'pause', code: work.jobs.length ? 'jobs-pending' : 'subagents-pending', message: '' })
  } else {
    channel.roundsAlone += 1
    return 'go'
  }
  return 'void'
}
