// One agent's tool calls, reduced to counts and keyed hashes. client/rounds.py is its twin.
import { BOOKKEEPING, Novelty, understand } from './novelty.mjs'
import { MAX_FINGERPRINTS } from './protocol.mjs'

/** @typedef {import('./protocol.mjs').Round} Round */

const FINGERPRINT_LENGTH = 10

export class RoundLog {
  /** Only a root agent has rounds. @type {Round | undefined} */
  #round
  #frozen = false
  /** The calls that have no result yet. @type {Map<string, { call: import('./novelty.mjs').Call, time: number }>} */
  #open = new Map()
  /** When a call last returned. */
  #countedUntil = 0

  /** @param {(text: string) => string} hash */
  constructor(hash) {
    this.hash = hash
    this.novelty = new Novelty(text => this.#print(text))
  }

  /** @param {number} number */
  start(number) {
    this.#round = { number, calls: 0, fingerprints: [], toolMs: 0, polled: false, watched: false }
    this.#frozen = false
    this.#open.clear()
    this.novelty.startAgain()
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
    this.#open.set(callId, { call: understand(name, text), time })
    if (this.#round && !this.#frozen && !BOOKKEEPING.has(name)) this.#round.calls += 1
  }

  /** A round that an error ended before its first call says nothing about the agent. */
  turnFailed() {
    if (!this.#frozen && this.#round?.calls === 0) this.forget()
  }

  /** The call was not run, so its result says nothing. @param {string} callId */
  dropped(callId) {
    this.#open.delete(callId)
  }

  /** @param {string} callId @param {import('./novelty.mjs').Result} result @param {number} time */
  returned(callId, result, time) {
    const open = this.#open.get(callId)
    this.#open.delete(callId)
    if (!open) return
    const judged = this.novelty.judge(open.call, result, time - open.time)
    const round = this.#round
    if (round && !this.#frozen && !BOOKKEEPING.has(open.call.name)) {
      // Calls that ran side by side count their time once.
      round.toolMs += Math.max(time - Math.max(open.time, this.#countedUntil), 0)
      this.#countedUntil = time
      this.#add(round, judged)
    }
    return { call: open.call, verdict: judged.verdict }
  }

  /** @param {Round} round @param {import('./novelty.mjs').Judged} judged */
  #add(round, { mark, polls, watches }) {
    const { fingerprints } = round
    round.polled ||= polls
    round.watched = watches && (round.watched || !fingerprints.length)
    if (fingerprints.includes(mark)) return
    fingerprints.push(fingerprints.length < MAX_FINGERPRINTS ? mark : this.#print(fingerprints.pop() + mark))
  }

  /** @param {string} text */
  #print(text) {
    return this.hash(text).slice(0, FINGERPRINT_LENGTH)
  }
}
