// `agent/pre-step`, the last point before a model call, where the round gate and the call gate hold the harness.
import { callGate, explain } from './call-gate.mjs'
import { now } from './clock.mjs'
import { safely } from './faults.mjs'
import { fromPerson, isNews, opensRound } from './harness.mjs'
import { PATIENCE_MS } from './person.mjs'
import { WAITS } from './protocol.mjs'
import { roundGate } from './round-gate.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {import('./harness.mjs').Message} Message
 * @typedef {{ agent: any, messages: Message[], step: number, signal: AbortSignal }} Proposal
 * @typedef {'go' | 'refuse' | 'yield' | 'void'} Verdict
 *   `yield` makes way for a person's message; `void` means that the step is already aborted, or its round stale.
 */

const REJECT = { kind: 'reject' }

/**
 * The listener. If the connector itself fails, the step goes ahead.
 * @param {Session} session
 * @param {Proposal} proposal
 * @param {() => Promise<any>} next
 */
export async function preStep(session, proposal, next) {
  const step = new Step(session, proposal)
  if (await stopped(step, () => step.admit())) {
    // The driver refuses a stale round itself. It would answer a bare refusal by pausing the goal.
    return step.stale ? next() : REJECT
  }
  const total = session.meter.total
  const decision = await next()
  if (decision.kind !== 'enter') return decision
  // Compaction runs further down this chain, and what it spent may have been the room for this call.
  if (session.meter.total !== total && !step.drew && (await stopped(step, () => callGate(step)))) return REJECT
  return step.warning ? { ...decision, messages: [...decision.messages, step.warning] } : decision
}

/**
 * Checks a further attempt at a step, which the harness makes with no `agent/pre-step`.
 * @param {Session} session @param {any} agent @param {AbortSignal} signal
 * @returns {Promise<string | undefined>} Why it must not be made.
 */
export async function checkRetry(session, agent, signal) {
  const step = new Step(session, { agent, messages: [], step: 0, signal })
  step.midway = true
  if (await stopped(step, () => callGate(step))) return refusalText(step)
}

/**
 * Checks a call that is not a step: a compaction, a title, a review or a search. If it is refused, the turn goes on
 * to its next step, which meets the same refusal.
 * @param {Session} session @param {any} agent @param {AbortSignal} signal @param {string} purpose
 * @returns {Promise<string | undefined>} Why it must not be made.
 */
export async function checkSideCall(session, agent, signal, purpose) {
  const step = new Step(session, { agent, messages: [], step: 0, signal })
  step.key = step
  // People's own calls are kept for their turns. A title can do without, and `/compact` is no turn.
  step.mayDraw = agent.status === 'running' && !purpose.includes('title')
  const verdict = (await safely('check a model call', () => callGate(step))()) ?? 'go'
  session.meter.admitted.delete(step.key)
  if (verdict === 'go') return
  if (step.refusal && agent.status !== 'running') explain(step, step.refusal)
  return refusalText(step)
}

/** The model and the session log get this, so it holds the code alone. @param {Step} step */
function refusalText({ refusal }) {
  return `goalguard did not allow this model call (${refusal?.code ?? 'interrupted'}).`
}

/** @param {Step} step @param {() => Promise<Verdict>} check */
async function stopped(step, check) {
  const verdict = (await safely('check a step', check)()) ?? 'go'
  if (verdict !== 'go') safely('refuse a step', () => step.stop(verdict))()
  return verdict !== 'go'
}

export class Step {
  /** For the model, with this step. @type {Message | undefined} */
  warning
  /** Why its call was refused. @type {import('./protocol.mjs').Decision | undefined} */
  refusal
  /** Why a child alone is stopped, which is no news for the person. @type {string | undefined} */
  cause
  /** Its call is one of those that people get beyond the allowance. */
  drew = false
  mayDraw = true
  /** The step has begun, so only a cancel can stop it. */
  midway = false
  /** Since when a person's message has been behind this step. @type {number | undefined} */
  #blockingSince

  /** @param {Session} session @param {Proposal} proposal */
  constructor(session, { agent, messages, step, signal }) {
    this.session = session
    this.agent = agent
    /** Names its call among those that are admitted. @type {unknown} */
    this.key = agent.id
    this.messages = messages
    this.signal = signal
    this.first = step === 1
    this.root = agent === session.agent
    this.round = this.root ? messages.find(opensRound)?.source : undefined
  }

  /** It opens a round that the driver will no longer accept. */
  get stale() {
    if (!this.round) return false
    const goal = this.session.goal.current()
    return goal?.id !== this.round.goalId || goal.revision !== this.round.revision || goal.activation !== 'armed'
  }

  /** Its turn has a person in it. */
  get attended() {
    return this.root && this.mayDraw && this.session.person.inTurn
  }

  /** @returns {Promise<Verdict>} */
  async admit() {
    const { person, channel, goal } = this.session
    if (this.root) person.inTurn = (!this.first && person.inTurn) || this.messages.some(fromPerson)
    if (this.root && person.count(this.messages)) this.session.beginAfresh()
    if (this.first && !this.messages.length) return 'go' // the harness ends such a turn with no call
    if (await this.session.loops.stops(this)) return 'refuse'
    if (this.round) {
      const verdict = await roundGate(this)
      if (verdict !== 'go') return verdict
    } else if (this.root && this.first && !this.attended && !channel.keeper.allowsNotices(goal.read())) {
      return 'refuse'
    }
    return callGate(this)
  }

  /**
   * Why a gate must stop waiting for the guard, if it must.
   * @param {boolean} servesPerson The gate itself sees to a person whose turn this is.
   * @returns {Verdict | undefined}
   */
  interruption(servesPerson) {
    const { session } = this
    if (this.signal.aborted || this.stale) return 'void'
    if (session.ended) return 'go'
    const blocking = this.attended ? !servesPerson : this.root && session.person.waiting
    this.#blockingSince = blocking ? (this.#blockingSince ?? now()) : undefined
    if (this.#blockingSince !== undefined && now() - this.#blockingSince >= PATIENCE_MS) return 'yield'
  }

  /** Sees that nothing is lost with the step. @param {Verdict} verdict */
  stop(verdict) {
    const { person, goal } = this.session
    if (this.root) person.putBack(this.messages.filter(message => !opensRound(message)))
    if (this.signal.aborted) return
    if (verdict === 'yield') person.keptWaiting = true
    if (this.refusal) explain(this, this.refusal)
    if (!this.root) {
      // A bare refusal would tell the parent that the child declined its task.
      this.agent.cancel({ kind: 'hook', reason: `goalguard: ${this.cause ?? this.refusal?.code}` })
    } else if (this.midway) {
      this.#cancel()
    } else if (verdict === 'yield' && this.round) {
      this.#giveWay()
    } else if (verdict === 'void' && WAITS.includes(goal.held?.code ?? '')) {
      // News of one job, which came during the hold, must not wait until all the others have ended.
      person.rewake({ matters: message => fromPerson(message) || isNews(message) })
    } else if (verdict !== 'refuse' || !this.attended) {
      // A person's own refused message stays in the inbox, since it would only be refused again.
      person.rewake()
    }
  }

  /** Ends the turn. The driver pauses a goal whose round is cancelled, unless the goal is disarmed by then. */
  #cancel() {
    const { person, goal } = this.session
    if (goal.current()?.activation === 'armed') this.#giveWay()
    else if (!this.attended) person.rewake()
    this.agent.cancel({ kind: 'hook', reason: `goalguard: ${this.refusal?.code}` }, { keepInbox: true })
  }

  /** Withdraws the round until the person's turn has begun. The driver then offers the same round again. */
  #giveWay() {
    const { person, goal } = this.session
    goal.disarm()
    const { revision } = goal.current()
    person.rewake({ after: () => goal.current()?.revision === revision && goal.rearm() })
  }
}
