// The child runs that began under the goal and that its agent has not yet read.
import { MAX_RUNS } from './protocol.mjs'

/**
 * @typedef {import('./protocol.mjs').Run} Run
 * @typedef {object} Local
 * @property {boolean} [inherited] An earlier process saw it, and the guard remembered it.
 * @property {string} [sent] What the child told its parent with `send_message`.
 * @property {string} [closing] Its final output; undefined if this process did not see it end.
 * @property {string} [stopReason]
 * @property {boolean} [offered] Its evidence is in a tool result that the model's next call will carry.
 * @property {boolean} [scripted] It works for a workflow, whose script reads its result in place of the model.
 * @property {number} [reportedAt] The `seq` of the first report that named it as acknowledged.
 */

const MAX_KEPT = 1_024
/** Well below the size at which the harness replaces a result, which could then never be acknowledged. */
const MAX_TEXT = 3_500

/** The start and the end of a long text. @param {string} text */
export function clip(text) {
  if (text.length <= MAX_TEXT) return text
  return `${text.slice(0, MAX_TEXT / 2)}\n[... shortened by goalguard ...]\n${text.slice(-MAX_TEXT / 2)}`.toWellFormed()
}

export class Runs {
  /** Oldest first. @type {Map<string, Run & Local>} */
  #runs = new Map()

  /** @param {string} id */
  get(id) {
    return this.#runs.get(id)
  }

  pending() {
    return [...this.#runs.values()].filter(run => run.state !== 'acknowledged')
  }

  clear() {
    this.#runs.clear()
  }

  /** @param {string} id @param {string} child @param {string} [parent] */
  started(id, child, parent) {
    // The guard has had the oldest longest, and names it again if it is still pending.
    if (this.#runs.size >= MAX_KEPT) this.#runs.delete(this.#runs.keys().next().value ?? '')
    const scripted = this.pending().some(run => run.child === parent && run.scripted)
    this.#runs.set(id, { id, child, state: 'running', scripted })
  }

  /** A workflow has named the child as one of its agents. @param {string} child */
  servesScript(child) {
    for (const run of this.pending().filter(run => run.child === child)) {
      run.scripted = true
      if (run.state === 'settled') run.state = 'acknowledged'
    }
  }

  /** @param {string} child @param {string} text */
  sent(child, text) {
    const run = this.pending().findLast(run => run.child === child && run.state === 'running')
    if (run) run.sent = clip(run.sent ? `${run.sent}\n\n${text}` : text)
  }

  /** @param {string} id @param {string} stopReason @param {string} closing */
  ended(id, stopReason, closing) {
    const run = this.#runs.get(id)
    if (run && run.state !== 'acknowledged')
      Object.assign(run, { state: run.scripted ? 'acknowledged' : 'settled', stopReason, closing: clip(closing) })
  }

  /** The model is being called with its latest tool results. */
  delivered() {
    for (const run of this.#runs.values()) if (run.offered) run.state = 'acknowledged'
  }

  /** For the report with this `seq`. @param {number} seq @returns {Run[]} */
  read(seq) {
    const acknowledged = [...this.#runs.values()].filter(run => run.state === 'acknowledged').slice(0, MAX_RUNS)
    for (const run of acknowledged) run.reportedAt ??= seq
    const listed = [...acknowledged, ...this.pending().filter(run => !run.inherited)]
    return listed.slice(0, MAX_RUNS).map(({ id, child, state }) => ({ id, child, state }))
  }

  /**
   * @param {number} seq The latest report that the guard has read.
   * @param {Run[]} [remembered] What it holds to be pending.
   */
  confirm(seq, remembered) {
    for (const run of this.#runs.values()) {
      const done = run.reportedAt !== undefined && run.reportedAt <= seq
      const dropped = run.inherited && !run.offered && remembered?.every(({ id }) => id !== run.id)
      if (done || dropped) this.#runs.delete(run.id)
    }
    for (const { id, child, state } of remembered ?? []) {
      if (this.#runs.has(id) || this.#runs.size >= MAX_KEPT) continue
      this.#runs.set(id, { id, child, state: state === 'running' ? 'lost' : state, inherited: true })
    }
  }
}
