// Every model call of every agent is checked against the allowance. Only one that it does not cover waits.
import { callLacks, outOfContact } from './allowance.mjs'
import { now } from './clock.mjs'
import { PATIENCE_MS } from './person.mjs'

/**
 * @typedef {import('./protocol.mjs').Decision} Decision
 * @typedef {import('./step.mjs').Step} Step
 * @typedef {import('./step.mjs').Verdict} Verdict
 */

/** @type {Decision} */
const UNANSWERED = {
  action: 'pause',
  code: 'out-of-contact',
  message:
    'The guard is slow to answer, and your own calls for this hour are used up. This turn goes on when it answers.',
}

/** @param {Step} step @returns {Promise<Verdict>} */
export async function callGate(step) {
  const { session } = step
  const { channel, meter, person } = session
  const began = now() - (step.attended && person.keptWaiting ? PATIENCE_MS : 0)
  if (step.attended) person.keptWaiting = false
  /** @type {string | undefined} */
  let explained
  meter.admitted.delete(step.key)
  /** @type {import('./channel.mjs').Gate | undefined} */
  let gate
  try {
    for (let asked = 0; ;) {
      const lacks = callLacks(channel.allowance, session.goal.read(), meter)
      const impatient = step.attended && Math.max(now() - began, channel.silentMs) >= PATIENCE_MS
      const decision = gate?.decision
      const turnedDown = channel.alone || (decision !== undefined && decision.action !== 'allow')
      if (!step.stale) {
        // Until the guard has answered, the allowance is only the instance's last one.
        if (!lacks && (channel.answer || channel.alone || impatient)) return admit(step)
        step.drew = step.attended && (turnedDown || impatient) && person.draw(channel.allowance.attendedCalls)
        if (step.drew) return admit(step)
      }
      if (decision?.action === 'block') return refuse(step, decision)
      const interruption = step.interruption(true)
      if (interruption) return interruption
      const alone = lacks && channel.alone ? outOfContact(lacks) : undefined
      // A root can be resumed, but a refused child is gone for good. So a child waits for contact.
      if (alone && step.root) return refuseAlone(step, alone)
      if (!gate || decision?.action === 'allow') {
        // Another child took the room that the guard gave. Asking again at once, for ever, would spin.
        if (asked++ > 1) await session.nextChange(step.signal)
        if (gate) channel.close(gate)
        gate = channel.open('call')
      }
      const wait = alone ?? (decision?.action === 'pause' ? decision : impatient && !decision ? UNANSWERED : undefined)
      if (wait && wait.code !== explained) explain(step, wait)
      explained = wait?.code
      await session.nextChange(step.signal)
    }
  } finally {
    if (gate) channel.close(gate)
  }
}

/**
 * Tells the person once for each cause, and each time that their own turn is refused.
 * @param {Step} step
 * @param {Decision} decision
 */
export function explain({ session, attended }, decision) {
  const told = [session.refusal?.code, session.goal.held?.code].includes(decision.code)
  session.refusal = decision
  if (!told || (attended && decision.action === 'block')) session.person.tell({ atOnce: decision.action === 'pause' })
}

/** @param {Step} step @returns {Verdict} */
function admit({ session, key }) {
  session.refusal = undefined
  session.meter.admitted.add(key)
  return 'go'
}

/** @param {Step} step @param {Decision} decision @returns {Verdict} */
function refuse(step, decision) {
  step.refusal = decision
  return 'refuse'
}

/** @param {Step} step @param {Decision} pause */
function refuseAlone(step, pause) {
  const goal = step.session.goal.current()
  // A goal that is paused at the harness's own round cap can never be resumed.
  if (goal?.activation === 'armed' && goal.roundsStarted < goal.maxGoalRounds) step.session.decisions.apply(pause)
  return refuse(step, { ...pause, action: 'block' })
}
