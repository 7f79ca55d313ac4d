// Every model call of every agent is checked against the allowance. Only one that it does not cover waits.
import { now } from './clock.mjs'
import { PATIENCE_MS } from './person.mjs'
import { alone } from './refusals.mjs'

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
      channel.flush()
      const impatient = step.attended && Math.max(now() - began, channel.silentMs) >= PATIENCE_MS
      const decision = gate?.decision
      const { verdict, lack } = judge(step, impatient, decision)
      if (!step.stale && ['go', 'reserve', 'attended'].includes(verdict)) return admit(step, verdict)
      if (decision?.action === 'block') return refuse(step, decision)
      const interruption = step.interruption(true)
      if (interruption) return interruption
      if (lack?.cause === 'crowded') {
        // Only the calls in flight can tell whether there is room, so the guard is not asked.
        await session.nextChange(step.signal)
        continue
      }
      const unheard = lack && channel.alone ? alone(session, lack, step.attended) : undefined
      if (unheard && verdict === 'refuse') return refuseAlone(step, unheard)
      if (!gate || decision?.action === 'allow') {
        // Another child took the room that the guard gave. Asking again at once, for ever, would spin.
        if (asked++ > 1) await session.nextChange(step.signal)
        if (gate) channel.close(gate)
        gate = channel.open('call')
      }
      const wait = unheard ?? (decision?.action === 'pause' ? decision : impatient && !decision ? UNANSWERED : undefined)
      if (wait && wait.code !== explained) explain(step, wait)
      explained = wait?.code
      await session.nextChange(step.signal)
    }
  } finally {
    if (gate) channel.close(gate)
  }
}

/** @param {Step} step @param {boolean} impatient @param {Decision} [decision] The guard's, if it has answered. */
function judge(step, impatient, decision) {
  const { channel, meter, person, agent } = step.session
  const { keeper } = channel
  const { clock, inFlight } = meter
  const unsized = meter.childCallEnded ? 0 : Math.min(meter.unsized, inFlight)
  // Subagents work for a person too, while that person's turn lasts.
  const attended = step.root ? step.attended : person.inTurn && agent.status === 'running'
  /** @type {import('./offline.mjs').Call} */
  const call = { clock, inFlight, unsized, root: step.root, attended, alone: channel.alone, impatient }
  call.decision = decision?.action
  const lack = keeper.callLack(call)
  if (lack && attended) {
    // These two are read from disk, so an ordinary call does without them.
    const { tokens, usd } = keeper.lastCall
    call.reserveFits = channel.line.memory.reserveFits({ tokens: tokens * (inFlight + 1), usd: usd * (inFlight + 1) })
    call.attendedLeft = step.root ? attendedCallsLeft(step.session) : 0
  }
  return { verdict: keeper.decideCall(call), lack }
}

/** The calls that a person's messages may still make this hour, beyond the allowance. @param {Step['session']} session */
export function attendedCallsLeft({ channel, person }) {
  const { halted, attendedCalls } = channel.allowance
  return halted ? channel.line.memory.haltCallsLeft(attendedCalls) : person.callsLeft(attendedCalls)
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

/** @param {Step} step @param {import('./offline.mjs').CallVerdict} verdict @returns {Verdict} */
function admit(step, verdict) {
  const { session } = step
  const { channel, meter, person } = session
  channel.keeper.admitted(verdict)
  step.drew = verdict === 'attended'
  if (step.drew && channel.allowance.halted) channel.line.memory.drawHaltCall()
  else if (step.drew) person.draw()
  if (verdict === 'reserve') channel.onReserve = true
  if (!step.root) meter.unsized += 1
  session.refusal = undefined
  meter.admitted.add(step.key)
  return 'go'
}

/** @param {Step} step @param {Decision} decision @returns {Verdict} */
function refuse(step, decision) {
  step.refusal = decision
  return 'refuse'
}

/** @param {Step} step @param {Decision} stop */
function refuseAlone(step, stop) {
  const { session } = step
  const goal = session.goal.current()
  // A goal that is paused at the harness's own round cap can never be resumed.
  if (goal?.activation === 'armed' && goal.roundsStarted < goal.maxGoalRounds) session.decisions.apply(stop)
  if (stop.action === 'block') {
    session.refusedAlone = true
    session.channel.report()
  }
  return refuse(step, { ...stop, action: 'block' })
}
