// One agent's tool calls, reduced to counts and keyed hashes. client/rounds.py is its twin.
import { BOOKKEEPING, Novelty, understand } from './novelty.mjs'
import { MAX_FINGERPRINTS } from './protocol.mjs'

/** @typedef {import('./protocol.mjs').Round} Round */

const FINGERPRINT_LENGTH = 10

export class RoundLog {
  /** Only a root agent has rounds. @type {Round | undefined} */
  #round
  #frozen = false
  /** The round has run a command that may write, other than one that waits. */
  #acted = false
  /**
   * The calls that have no result yet. `inner` is filled by the calls that a script makes.
   * @type {Map<string, { call: import('./novelty.mjs').Call, time: number, inner: boolean[] }>}
   */
  #open = new Map()
  /** When a call last returned. */
  #countedUntil = 0
  #print

  /** @param {(text: string) => string} hash */
  constructor(hash) {
    this.#print = (/** @type {string} */ text) => hash(text).slice(0, FINGERPRINT_LENGTH)
    this.novelty = new Novelty(this.#print)
  }

  /** @param {number} number */
  start(number) {
    this.#round = { number, calls: 0, fingerprints: [], toolMs: 0, polled: false, watched: false }
    this.#frozen = this.#acted = false
    this.#open.clear()
    this.novelty.startRound()
  }

  /** The goal was replaced or cleared. */
  forget() {
    this.#round = undefined
  }

  /** The last round's summary, which later turns no longer add to. */
  freeze() {
    this.#frozen = true
    return this.#round
  }

  /** @param {string} callId @param {string} name @param {string} text The arguments. @param {number} time */
  called(callId, name, text, time) {
    this.#open.set(callId, { call: understand(name, text), time, inner: [] })
  }

  /** A round that an error ended before its first call says nothing about the agent. */
  turnFailed() {
    if (!this.#frozen && this.#round?.calls === 0) this.forget()
  }

  /** The call was not run, so its result says nothing. @param {string} callId */
  dropped(callId) {
    this.#open.delete(callId)
  }

  /**
   * @param {string} callId @param {import('./novelty.mjs').Result} result @param {number} time
   * @param {string} [scriptId] The call of the script that made this one.
   */
  returned(callId, result, time, scriptId = '') {
    const open = this.#open.get(callId)
    this.#open.delete(callId)
    if (!open) return undefined
    const { call, inner } = open
    const judged = this.novelty.judge(call, { ...result, inner }, time - open.time)
    this.#open.get(scriptId)?.inner.push(judged.failed)
    const round = this.#round
    // A script that has only kept the books leaves its round as empty as those calls would.
    if (round && !this.#frozen && !BOOKKEEPING.has(call.name) && (round.calls || !inner.length)) {
      if (!inner.length) round.calls += 1
      // Calls that ran side by side count their time once.
      round.toolMs += Math.max(time - Math.max(open.time, this.#countedUntil), 0)
      this.#countedUntil = time
      round.polled ||= judged.polls
      this.#acted ||= !judged.reads && !judged.polls
      this.#add(round, judged.mark, judged.watches || inner.length > 0)
    }
    return { call, ...judged }
  }

  /** Takes in the workspace as the current step has left it. @param {string} state @param {boolean} touched */
  sawFiles(state, touched) {
    const mark = this.novelty.seeFiles(state, touched)
    // If the round has only looked and waited, it was the job that wrote them.
    if (mark && this.#round && !this.#frozen) this.#add(this.#round, mark, !this.#acted)
    return mark !== undefined
  }

  /** @param {Round} round @param {string} mark @param {boolean} watches */
  #add(round, mark, watches) {
    const { fingerprints } = round
    round.watched = watches && (round.watched || !fingerprints.length)
    if (fingerprints.includes(mark)) return
    fingerprints.push(fingerprints.length < MAX_FINGERPRINTS ? mark : this.#print(fingerprints.pop() + mark))
  }
}
