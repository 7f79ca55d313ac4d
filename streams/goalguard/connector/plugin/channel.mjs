// One session's exchange with the guard: reports out, answers in, open gates, and whether anyone is there.
import { now } from './clock.mjs'
import { HEARTBEAT_MS, RECHECK_MS } from './constants.mjs'
import { safely } from './faults.mjs'
import { AllowanceKeeper } from './offline.mjs'

/**
 * @typedef {import('./protocol.mjs').Answer} Answer
 * @typedef {import('./protocol.mjs').GateKind} GateKind
 * @typedef {{ id: number, kind: GateKind, holders: number, round?: import('./protocol.mjs').Round,
 *   decision?: import('./protocol.mjs').Decision }} Gate
 * @typedef {{ link: import('./link.mjs').Link, home: import('./home.mjs').Home,
 *   memory: import('./memory.mjs').Memory, contactMs: number }} Line
 */

export class Channel {
  seq = 0
  /** A call was admitted on the budgets' reserve, and the guard has not been heard since. */
  onReserve = false
  /** Calls that wait at the same time share one gate. @type {Map<GateKind, Gate>} */
  gates = new Map()
  /** The latest answer. @type {Answer | undefined} */
  answer
  /** When the oldest unanswered question was asked. @type {number | undefined} */
  #askedAt
  #askedSeq = 0
  #answeredAt = now()
  #reportedAt = now()
  #saveCounts
  #reported = ''
  /** @type {NodeJS.Immediate | undefined} */
  #due

  /**
   * @param {Line} line
   * @param {import('./meter.mjs').Meter} meter
   * @param {() => Omit<import('./stretch.mjs').Level, 'meter' | 'seq' | 'clock'>} level Where the session stands now.
   * @param {string} name The session's, under which its counts outlive this process.
   */
  constructor(line, meter, level, name) {
    this.line = line
    this.meter = meter
    this.level = level
    this.keeper = new AllowanceKeeper(line.memory.briefing, line.memory.countsOf(name))
    this.#saveCounts = line.memory.saverOf(name)
  }

  get allowance() {
    return this.keeper.allowance
  }

  /** How long the guard has left a question unanswered. */
  get silentMs() {
    return this.#askedAt === undefined ? 0 : now() - this.#askedAt
  }

  get unanswered() {
    return this.#askedAt !== undefined
  }

  /** Out of contact: the allowance alone decides. */
  get alone() {
    const { link, contactMs } = this.line
    return link.refusal !== undefined || Math.max(this.silentMs, link.downMs) >= contactMs
  }

  /** Reports at the end of this tick, if anything has changed by then. */
  touch() {
    this.#due ??= setImmediate(safely('report', () => this.report()))
  }

  /** Reports now what `touch` would report later, so that the keeper's counts are current. */
  flush() {
    if (this.#due) this.report()
  }

  /**
   * Reports now, unless there is nothing to say or ask.
   * @param {{ heartbeat?: boolean, routine?: true, gate?: Gate, round?: import('./protocol.mjs').Round }} [about]
   */
  report({ heartbeat = false, routine, gate, round = gate?.round } = {}) {
    clearImmediate(this.#due)
    this.#due = undefined
    const level = this.level()
    const text = JSON.stringify(level)
    // A round's summary is news the first time, and the gate's repeats are not.
    const news = text !== this.#reported || (round !== undefined && !heartbeat)
    if (!news && !heartbeat && !gate) return
    this.#reported = text
    this.#reportedAt = now()
    const { id: meter, clock, inFlight, paid } = this.meter
    const seq = ++this.seq
    if (heartbeat || gate) {
      this.#askedAt ??= now()
      this.#askedSeq = seq
    }
    this.#count({ ...level, meter, seq, clock, round })
    const named = gate && { id: gate.id, kind: gate.kind }
    const { used } = this.keeper
    const report = { ...level, meter, seq, clock, inFlight, used, heartbeat, routine, gate: named, round }
    this.line.link.post(report, news, paid)
  }

  /** @param {import('./stretch.mjs').Level} report */
  #count(report) {
    const { keeper } = this
    const { memory } = this.line
    const before = keeper.totals
    keeper.note(report, memory.timeOfDay)
    const { tokens, usd } = keeper.totals
    if (this.onReserve && tokens > before.tokens)
      memory.drawReserve({ tokens: tokens - before.tokens, usd: usd - before.usd })
    // A session that was only opened and looked at leaves no file.
    if (tokens > 0 || report.goal || report.messages > 0) this.#saveCounts(keeper.counts)
  }

  /** The meter is a new one, so nothing that was said of the old one holds. */
  restart() {
    this.answer = undefined
    this.#reported = ''
  }

  /**
   * On the heartbeat timer, for a live session. While the gateway's pulses come, a heartbeat is needed only when the
   * guard has asked for one by now, or to confirm a report that brought no answer.
   */
  beatIfDue() {
    const { link, contactMs } = this.line
    const hasPulse = now() - link.pulsedAt < Math.min(1.5 * HEARTBEAT_MS, contactMs / 2)
    // The silence began at the last pulse, but the guard always gets some time to answer.
    if (!hasPulse && link.pulsedAt > this.#answeredAt)
      this.#askedAt ??= Math.max(link.pulsedAt, now() - (contactMs * 2) / 3)
    const { seq = 0, quietMs = 0 } = this.answer ?? {}
    const unconfirmed = seq < this.seq && now() - this.#reportedAt >= RECHECK_MS
    if (hasPulse && !this.unanswered && !this.gates.size && !unconfirmed && now() - this.#answeredAt < quietMs)
      this.report() // in case the harness changed something without an event
    else this.heartbeat(true)
  }

  /** @param {true} [routine] Nobody waits for its answer. */
  heartbeat(routine) {
    if (!this.gates.size) this.report({ heartbeat: true, routine })
    for (const gate of this.gates.values()) this.report({ heartbeat: true, gate })
  }

  /** @param {GateKind} kind @param {import('./protocol.mjs').Round} [round] */
  open(kind, round) {
    let gate = this.gates.get(kind)
    if (!gate) {
      gate = { id: this.seq + 1, kind, holders: 0, round }
      this.gates.set(kind, gate)
      this.report({ gate })
    }
    gate.holders += 1
    return gate
  }

  /** An answer to a closed gate is void. @param {Gate} gate */
  close(gate) {
    if (--gate.holders === 0 && this.gates.get(gate.kind) === gate) this.gates.delete(gate.kind)
    this.touch()
  }

  /** @param {number | null | undefined} id */
  gate(id) {
    return [...this.gates.values()].find(gate => gate.id === id)
  }

  /** Takes an answer's allowance, unless a later answer came first. @param {Answer} answer @returns {boolean} */
  accept(answer) {
    this.#askedAt = this.unanswered && answer.seq < this.#askedSeq ? now() : undefined
    this.onReserve = false
    if (!this.keeper.hear(answer)) return false
    this.answer = answer
    this.#answeredAt = now()
    this.line.memory.hearUnspent(answer.allowance.unspent)
    return true
  }
}
