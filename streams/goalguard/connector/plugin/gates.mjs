// The round gate and the call gate. Both hold `agent/pre-step`, the last point before a model call.
import { allowsNotices, callLacks, roundLacks } from './allowance.mjs'
import { now } from './clock.mjs'
import { safely } from './faults.mjs'
import { fromPerson, isNews, notice, opensRound } from './harness.mjs'
import { PATIENCE_MS } from './person.mjs'
import { WAITS } from './protocol.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {import('./protocol.mjs').Decision} Decision
 * @typedef {import('./harness.mjs').Message} Message
 * @typedef {{ agent: any, messages: Message[], step: number, signal: AbortSignal }} Step
 * @typedef {'go' | 'refuse' | 'yield' | 'void'} Verdict
 *   `yield` makes way for a person's message; `void` means that the step is already lost, as its round is stale.
 */

const REJECT = { kind: 'reject' }
const LACKS = {
  contact: 'this goal has run all the rounds that it may run alone',
  rounds: 'this goal has reached its round limit',
  tokens: 'this goal has reached its token or dollar limit',
  share: 'this session holds no more of a shared budget, or is under a halt',
}

/**
 * The `agent/pre-step` listener. If the connector itself fails, the step goes ahead.
 * @param {Session} session
 * @param {Step} step
 * @param {() => Promise<any>} next
 */
export async function preStep(session, step, next) {
  const hold = new Hold(session, step)
  let verdict = await safely('check a step', () => hold.admit())()
  if (verdict === 'go' || verdict === undefined) {
    const total = session.meter.total
    const decision = await next()
    if (decision.kind !== 'enter') return decision
    // Compaction runs further down this chain, and what it spent may have been the room for this call.
    if (session.meter.total !== total) verdict = await safely('check a step', () => hold.recheck())()
    if (verdict === 'go' || verdict === undefined) {
      return hold.warning ? { ...decision, messages: [...decision.messages, hold.warning] } : decision
    }
    safely('refuse a step', () => hold.stop(verdict))()
    return REJECT
  }
  safely('refuse a step', () => hold.stop(verdict))()
  // The driver refuses a stale round itself. It would answer a bare refusal by pausing the goal.
  return hold.stale ? next() : REJECT
}

class Hold {
  /** @type {Message | undefined} */
  warning
  #drew = false
  /** @type {Decision | undefined} */
  #refusal
  /** Since when a person's message has been behind this hold. @type {number | undefined} */
  #blockingSince

  /** @param {Session} session @param {Step} step */
  constructor(session, step) {
    this.session = session
    this.step = step
    this.root = step.agent === session.agent
    this.round = this.root ? step.messages.find(opensRound)?.source : undefined
  }

  /** This step opens a round that the driver will no longer accept. */
  get stale() {
    if (!this.round) return false
    const goal = this.session.goal.current()
    return goal?.id !== this.round.goalId || goal.revision !== this.round.revision || goal.activation !== 'armed'
  }

  get #attended() {
    return this.root && this.session.person.inTurn
  }

  /** @returns {Promise<Verdict>} */
  async admit() {
    const { session, step } = this
    if (this.root) session.person.inTurn = (step.step > 1 && session.person.inTurn) || step.messages.some(fromPerson)
    if (step.step === 1 && !step.messages.length) return 'go' // the harness ends such a turn with no call
    if (this.round) {
      const verdict = await this.#roundGate()
      if (verdict !== 'go') return verdict
    } else if (this.root && step.step === 1 && !this.#attended) {
      if (!allowsNotices(session.channel.allowance, session.goal.read())) return 'refuse'
    }
    return this.#callGate()
  }

  /** @returns {Promise<Verdict>} */
  async recheck() {
    if (this.#drew) return 'go'
    this.session.meter.admitted.delete(this.step.agent.id)
    return this.#callGate()
  }

  /** @param {Verdict | undefined} verdict */
  stop(verdict) {
    const { session, step } = this
    if (step.signal.aborted) return
    if (this.root) session.person.putBack(step.messages.filter(message => !opensRound(message)))
    if (this.#refusal) this.#explain(this.#refusal)
    // A bare refusal would tell the parent that the child declined its task.
    if (!this.root) return step.agent.cancel({ kind: 'hook', reason: `goalguard: ${this.#refusal?.code}` })
    if (verdict === 'yield' && this.round) {
      session.goal.disarm()
      const { revision } = session.goal.current()
      const after = () => {
        if (session.goal.current()?.revision !== revision) return
        session.goal.rearm()
        session.touch()
      }
      return session.person.rewake({ after })
    }
    // News of one job, which came during the hold, must not wait until all the others have ended.
    if (verdict === 'void' && WAITS.includes(session.goal.held?.code ?? '')) {
      return session.person.rewake({ matters: message => fromPerson(message) || isNews(message) })
    }
    // A person's own refused message stays in the inbox: sending it again would only be refused again.
    if (verdict !== 'refuse' || !this.#attended) session.person.rewake()
  }

  /** Why to stop waiting for the guard, if there is a reason. @returns {Verdict | undefined} */
  #interruption() {
    const { session, step } = this
    if (step.signal.aborted || this.stale) return 'void'
    if (session.ended) return 'go'
    if (!this.root) return
    // In a call gate, a message that came with the step is served by that gate's own patience.
    const blocking = session.channel.gates.has('round') ? session.person.waiting || this.#attended : session.person.waiting && !this.#attended
    this.#blockingSince = blocking ? (this.#blockingSince ?? now()) : undefined
    if (now() - (this.#blockingSince ?? now()) >= PATIENCE_MS) return 'yield'
  }

  /** @returns {Promise<Verdict>} */
  async #roundGate() {
    const { session } = this
    const { channel } = session
    if (this.stale) return 'void'
    const summary = session.round.freeze()
    const gate = channel.open('round', summary)
    try {
      for (;;) {
        const interruption = this.#interruption()
        if (interruption) return interruption
        if (gate.decision?.action === 'allow') {
          if (gate.decision.message) this.warning = notice(session.ctx, gate.decision.message)
          return 'go'
        }
        if (gate.decision) return 'refuse' // a stop that could not be written to the goal
        if (channel.alone) return this.#roundAlone(summary)
        await session.nextChange(this.step.signal)
      }
    } finally {
      channel.close(gate)
    }
  }

  /** @param {import('./protocol.mjs').Round | undefined} last @returns {Verdict} */
  #roundAlone(last) {
    const { session } = this
    const { allowance } = session.channel
    const goal = /** @type {import('./protocol.mjs').Goal} */ (session.goal.read())
    const lacks = roundLacks(allowance, goal, session.meter, session.channel.roundsAlone)
    const work = session.work.awaited(allowance)
    const idled = last?.calls === 0 && last.number > session.overdueAt
    if (lacks) session.apply(outOfContact(lacks))
    else if (work.any && (!work.overdue || idled)) {
      session.apply({ action: 'pause', code: work.jobs.length ? 'jobs-pending' : 'subagents-pending', message: '' })
    } else {
      session.channel.roundsAlone += 1
      return 'go'
    }
    return 'void'
  }

  /** @returns {Promise<Verdict>} */
  async #callGate() {
    const { session, step } = this
    const { channel, meter, person } = session
    const began = now()
    /** @type {import('./channel.mjs').Gate | undefined} */
    let gate
    try {
      for (let asked = 0; ; ) {
        const lacks = callLacks(channel.allowance, session.goal.read(), meter)
        const impatient = this.#attended && Math.max(now() - began, channel.silentMs) >= PATIENCE_MS
        const decision = gate?.decision
        // Until the guard has answered, the allowance is only the instance's last one.
        if (!lacks && (channel.answer || channel.alone || impatient) && !this.stale) return this.#go()
        const refused = decision?.action === 'block' || channel.alone
        if (this.#attended && !this.stale && (refused || impatient || decision?.action === 'pause')) {
          this.#drew = person.draw(channel.allowance.attendedCalls)
          if (this.#drew) return this.#go()
        }
        if (decision?.action === 'block') return this.#refuse(decision)
        const interruption = this.#interruption()
        if (interruption) return interruption
        if (lacks && channel.alone) return this.#refuseAlone(outOfContact(lacks))
        if (decision?.action === 'pause') this.#explain(decision)
        if (!gate || decision?.action === 'allow') {
          // Another child took the room that the guard gave. Asking again at once, for ever, would spin.
          if (asked++ > 1) await session.nextChange(step.signal)
          if (gate) channel.close(gate)
          gate = channel.open('call')
        }
        await session.nextChange(step.signal)
      }
    } finally {
      if (gate) channel.close(gate)
    }
  }

  /** @returns {Verdict} */
  #go() {
    this.session.refusal = undefined
    this.session.meter.admitted.add(this.step.agent.id)
    return 'go'
  }

  /** @param {Decision} decision @returns {Verdict} */
  #refuseAlone(decision) {
    const goal = this.session.goal.current()
    // A goal that is paused at the harness's own round cap can never be resumed.
    if (goal?.activation === 'armed' && goal.roundsStarted < goal.maxGoalRounds) this.session.apply(decision)
    return this.#refuse({ ...decision, action: 'block' })
  }

  /** @param {Decision} decision @returns {Verdict} */
  #refuse(decision) {
    this.#refusal = decision
    return 'refuse'
  }

  /** Tells the person once for each cause, and each time that it is their own message. @param {Decision} decision */
  #explain(decision) {
    const { session } = this
    const told = [session.refusal?.code, session.goal.held?.code].includes(decision.code)
    session.refusal = decision
    if (!told || (this.#attended && decision.action === 'block')) session.person.tell()
  }
}

/** @param {keyof LACKS} lacks @returns {Decision} */
function outOfContact(lacks) {
  return { action: 'pause', code: 'out-of-contact', message: `The guard cannot be reached, and ${LACKS[lacks]}.` }
}
