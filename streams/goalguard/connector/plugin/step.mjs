// `agent/pre-step`, the last point before a model call, where the round gate and the call gate hold the harness.
import { allowsNotices } from './allowance.mjs'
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

/** @param {Step} step @param {() => Promise<Verdict>} check */
async function stopped(step, check) {
  const verdict = (await safely('check a step', check)()) ?? 'go'
  if (verdict !== 'go') safely('refuse a step', () => step.stop(verdict))()
  return verdict !== 'go'
}

export class Step {
  /** For the model, with this round. @type {Message | undefined} */
  warning
  /** Why its call was refused. @type {import('./protocol.mjs').Decision | undefined} */
  refusal
  /** Its call is one of those that people get beyond the allowance. */
  drew = false
  /** Since when a person's message has been behind this step. @type {number | undefined} */
  #blockingSince

  /** @param {Session} session @param {Proposal} proposal */
  constructor(session, { agent, messages, step, signal }) {
    this.session = session
    this.agent = agent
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
    return this.root && this.session.person.inTurn
  }

  /** @returns {Promise<Verdict>} */
  async admit() {
    const { person, channel, goal } = this.session
    if (this.root) person.inTurn = (!this.first && person.inTurn) || this.messages.some(fromPerson)
    if (this.first && !this.messages.length) return 'go' // the harness ends such a turn with no call
    if (this.round) {
      const verdict = await roundGate(this)
      if (verdict !== 'go') return verdict
    } else if (this.root && this.first && !this.attended && !allowsNotices(channel.allowance, goal.read())) {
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
      this.agent.cancel({ kind: 'hook', reason: `goalguard: ${this.refusal?.code}` })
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

  /** Withdraws the round until the person's turn has begun. The driver then offers the same round again. */
  #giveWay() {
    const { person, goal } = this.session
    goal.disarm()
    const { revision } = goal.current()
    person.rewake({ after: () => goal.current()?.revision === revision && goal.rearm() })
  }
}
