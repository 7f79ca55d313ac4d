// One session's exchange with the guard: reports out, answers in, open gates, and whether anyone is there.
// It is part of the step in `gates.mjs`, so it has no clock and does no I/O.
import { HEARTBEAT_MS, RECHECK_MS } from './constants.mjs'

/**
 * @typedef {import('./protocol.mjs').Answer} Answer
 * @typedef {import('./protocol.mjs').GateKind} GateKind
 * @typedef {import('./protocol.mjs').Round} Round
 * @typedef {{ id: number, kind: GateKind, round?: Round, decision?: import('./protocol.mjs').Decision }} Gate
 * @typedef {Omit<import('./stretch.mjs').Level, 'seq' | 'clock'> & { ended: boolean, repeatedSteps: number, childRepeatedSteps: number,
 *   failure?: import('./failure.mjs').Failure | null }} Level
 * @typedef {{ look: () => Seen & { inFlight: number }, emit: (effect: Effect) => void }} Step
 *   A change of `inFlight` alone is not worth a report.
 * @typedef {{ type: 'send', report: import('./protocol.mjs').Report, news: boolean }} Effect
 */

/**
 * What the step is shown of the world, with every input.
 * @typedef {object} Seen
 * @property {number} now For deadlines. It never runs backwards.
 * @property {number} clock The age of the meter.
 * @property {number} timeOfDay By the gateway's clock.
 * @property {Level} level
 * @property {import('./link.mjs').Contact & { downSince?: number, unreachable: boolean, pulsedAt: number }} link
 *   `downSince` is set while there is no connection, and `unreachable` once an attempt at one has failed.
 * @property {boolean} personInTurn The root agent's turn has a person's message in it.
 * @property {boolean} personWaiting Such a message is in its inbox.
 * @property {boolean} atRoundCap The goal has run all the rounds that the harness allows it.
 * @property {number} unreadRuns
 * @property {{ message: string, detail?: string }} [goalStop] The words that the goal was paused or blocked with.
 * @property {() => import('./draws.mjs').Draw[]} draws They are on disk, so they are read only when they matter.
 */

export class Channel {
  seq = 0
  /** Requests that wait at the same time share one gate. @type {Map<GateKind, Gate>} */
  #gates = new Map()
  /** The latest answer. @type {Answer | undefined} */
  answer
  /** The guard's latest full account, and when it came. @type {import('./protocol.mjs').Standing & { at: number } | undefined} */
  standing
  /** When the oldest unanswered question was asked. @type {number | undefined} */
  askedAt
  #askedSeq = 0
  #answeredAt = -Infinity
  #reportedAt = -Infinity
  #reported = { text: '', repeats: '' }
  #contactMs
  #step

  /** @param {import('./offline.mjs').AllowanceKeeper} keeper @param {number} contactMs @param {Step} step */
  constructor(keeper, contactMs, step) {
    this.keeper = keeper
    this.#contactMs = contactMs
    this.#step = step
  }

  get unanswered() {
    return this.askedAt !== undefined
  }

  /** From when the session is offline, so that the allowance alone decides. @param {Seen} seen */
  offlineAt({ link }) {
    if (link.state === 'failed' && link.downSince !== undefined) return -Infinity
    return Math.min(this.askedAt ?? Infinity, link.downSince ?? Infinity) + this.#contactMs
  }

  /**
   * Reports the level if it has changed, or sends a heartbeat if the input asks for one or finds one due.
   * @param {string} [input]
   */
  report(input) {
    const routine = (input === 'tick' && this.#heartbeatIsDue(this.#step.look())) || undefined
    if (!routine && input !== 'heartbeat') return this.#send({ beforeCall: input === 'request' })
    if (!this.#gates.size) this.#send({ heartbeat: true, routine })
    for (const gate of this.#gates.values()) this.#send({ heartbeat: true, gate })
  }

  /** @param {GateKind} kind @param {Round} [round] */
  open(kind, round) {
    const shared = this.#gates.get(kind)
    if (shared) return shared
    const gate = /** @type {Gate} */ ({ id: this.seq + 1, kind, round })
    this.#gates.set(kind, gate)
    this.#send({ gate })
    return gate
  }

  /** An answer to a closed gate is void. @param {(Gate | undefined)[]} needed */
  closeAllBut(needed) {
    for (const gate of this.#gates.values()) if (!needed.includes(gate)) this.#gates.delete(gate.kind)
  }

  /** @param {number | null | undefined} id */
  gate(id) {
    return [...this.#gates.values()].find(gate => gate.id === id)
  }

  /** Takes an answer's allowance, unless a later answer came first. @param {Answer} answer @param {number} now */
  accept(answer, now) {
    this.askedAt = this.unanswered && answer.seq < this.#askedSeq ? now : undefined
    if (!this.keeper.hear(answer)) return false
    this.answer = answer
    this.#answeredAt = now
    if (answer.standing) this.standing = { ...answer.standing, at: now }
    return true
  }

  /**
   * Hands a decision to the gate that it answers. A call that waits for room keeps its gate open.
   * @param {number | null} id @param {import('./protocol.mjs').Decision} decision
   * @returns {boolean} Whether the decision is final, and so may apply to the goal.
   */
  deliver(id, decision) {
    const gate = this.gate(id)
    if (!gate) return id === null
    gate.decision = decision
    return (gate.kind !== 'call' || decision.action !== 'pause') && this.#gates.delete(gate.kind)
  }

  /**
   * While the gateway's pulses come, a live session needs a heartbeat only when the guard has asked for one by now,
   * or to confirm a report that brought no answer.
   * @param {Seen} seen
   */
  #heartbeatIsDue({ now, link, level: { busy, goal } }) {
    if (!busy && !goal?.held && goal?.phase !== 'active' && !this.unanswered) return false
    const hasPulse = now - link.pulsedAt < Math.min(1.5 * HEARTBEAT_MS, this.#contactMs / 2)
    // The silence began at the last pulse, but the guard always gets some time to answer.
    if (!hasPulse && link.pulsedAt > this.#answeredAt)
      this.askedAt ??= Math.max(link.pulsedAt, now - (this.#contactMs * 2) / 3)
    const { seq = 0, quietMs = 0 } = this.answer ?? {}
    const unconfirmed = seq < this.seq && now - this.#reportedAt >= RECHECK_MS
    return !hasPulse || this.unanswered || this.#gates.size > 0 || unconfirmed || now - this.#answeredAt >= quietMs
  }

  /** @param {{ heartbeat?: boolean, routine?: true, gate?: Gate, beforeCall?: boolean }} about */
  #send({ heartbeat = false, routine, gate, beforeCall }) {
    const { now, clock, timeOfDay, level, inFlight } = this.#step.look()
    // A host that is enrolled anew has a new meter, and nothing that was said of the old one holds.
    if (this.answer?.meter !== level.meter) this.answer = undefined
    const { repeatedSteps, childRepeatedSteps, ...rest } = level
    const text = JSON.stringify(rest)
    const repeats = `${repeatedSteps} ${childRepeatedSteps}`
    // The counts of repeats change just before a call, and can wait for the report of its end.
    const changed = text !== this.#reported.text || (repeats !== this.#reported.repeats && !beforeCall)
    const round = gate?.round
    // A round's summary is news the first time, and the gate's repeats are not.
    const news = changed || (round !== undefined && !heartbeat)
    if (!news && !heartbeat && !gate) return
    this.#reported = { text, repeats }
    this.#reportedAt = now
    const seq = ++this.seq
    if (heartbeat || gate) {
      this.askedAt ??= now
      this.#askedSeq = seq
    }
    const counted = { ...level, seq, clock, round }
    this.keeper.note(counted, timeOfDay)
    const asks = { heartbeat, routine, gate: gate && { id: gate.id, kind: gate.kind } }
    this.#step.emit({ type: 'send', report: { ...counted, ...asks, inFlight, used: this.keeper.used }, news })
  }
}
