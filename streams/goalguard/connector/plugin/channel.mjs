// One session's exchange with the guard: reports out, answers in, open gates, and whether anyone is there.
import { FIRST, inheritable, withoutShare } from './allowance.mjs'
import { now } from './clock.mjs'
import { safely } from './faults.mjs'

/**
 * @typedef {import('./protocol.mjs').Allowance} Allowance
 * @typedef {import('./protocol.mjs').Answer} Answer
 * @typedef {import('./protocol.mjs').GateKind} GateKind
 * @typedef {{ id: number, kind: GateKind, holders: number, round?: import('./protocol.mjs').Round,
 *   decision?: import('./protocol.mjs').Decision }} Gate
 * @typedef {{ link: import('./link.mjs').Link, home: import('./home.mjs').Home, contactMs: number }} Line
 */

export class Channel {
  seq = 0
  /** Rounds started out of contact, since the last answer or resume. */
  roundsAlone = 0
  /** Calls that wait at the same time share one gate. @type {Map<GateKind, Gate>} */
  gates = new Map()
  /** The latest answer. @type {Answer | undefined} */
  answer
  /** @type {Allowance} */
  allowance
  /** When the oldest unanswered question was asked. @type {number | undefined} */
  #askedAt
  #askedSeq = 0
  #idleSeq = 0
  #reported = ''
  /** @type {NodeJS.Immediate | undefined} */
  #due

  /**
   * @param {Line} line
   * @param {import('./meter.mjs').Meter} meter
   * @param {() => { busy: boolean, usage: import('./meter.mjs').Usage }} level Where the session stands now.
   */
  constructor(line, meter, level) {
    this.line = line
    this.meter = meter
    this.level = level
    this.allowance = { ...FIRST, ...line.home.lastAllowance() }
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

  /**
   * Reports now, unless there is nothing to say or ask.
   * @param {{ heartbeat?: boolean, gate?: Gate, round?: import('./protocol.mjs').Round }} [about]
   */
  report({ heartbeat = false, gate, round = gate?.round } = {}) {
    clearImmediate(this.#due)
    this.#due = undefined
    const level = this.level()
    const text = JSON.stringify(level)
    // A round's summary is news the first time, and the gate's repeats are not.
    const news = text !== this.#reported || (round !== undefined && !heartbeat)
    if (!news && !heartbeat && !gate) return
    this.#reported = text
    const { id: meter, clock, inFlight, paid } = this.meter
    const seq = ++this.seq
    if (heartbeat || gate) {
      this.#askedAt ??= now()
      this.#askedSeq = seq
    }
    if (!level.busy) {
      this.#idleSeq = seq
      this.allowance = withoutShare(this.allowance)
    }
    const named = gate && { id: gate.id, kind: gate.kind }
    this.line.link.post({ ...level, meter, seq, clock, inFlight, heartbeat, gate: named, round }, news, paid)
  }

  /** The meter is a new one, so nothing that was said of the old one holds. */
  restart() {
    this.answer = undefined
    this.allowance = inheritable(this.allowance)
    this.#reported = ''
  }

  heartbeat() {
    if (!this.gates.size) this.report({ heartbeat: true })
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
    this.roundsAlone = 0
    const last = this.answer
    if (last && (answer.seq - last.seq || answer.serial - last.serial) <= 0) return false
    this.answer = answer
    // The guard takes the share back when it reads that the session is idle, whatever it said before.
    this.allowance = answer.seq < this.#idleSeq ? withoutShare(answer.allowance) : answer.allowance
    this.line.home.keepAllowance(inheritable(answer.allowance))
    return true
  }
}
