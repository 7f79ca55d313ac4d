// No goal round starts before the guard has judged the last one, unless the guard cannot be reached.
import { notice } from './harness.mjs'
import { alone } from './refusals.mjs'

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
      if (channel.alone) return decideAlone(session)
      await session.nextChange(step.signal)
    }
  } finally {
    channel.close(gate)
  }
}

/** @param {import('./session.mjs').Session} session @returns {Verdict} */
function decideAlone(session) {
  const { channel, decisions, meter } = session
  channel.flush()
  const { code, lack } = channel.keeper.decideRoundAlone(meter.clock, meter.inFlight)
  if (code === 'ok') {
    channel.keeper.roundsAlone += 1
    return 'go'
  }
  decisions.apply(lack ? alone(session, lack) : { action: 'pause', code, message: '' })
  return 'void'
}
