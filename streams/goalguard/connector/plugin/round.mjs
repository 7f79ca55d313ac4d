// What the root agent did in a round, reduced to counts and keyed hashes.
import { MAX_FINGERPRINTS } from './protocol.mjs'

/** @typedef {import('./protocol.mjs').Round} Round */

const BOOKKEEPING = new Set(['get_goal', 'todo_write', 'goal_quiescence_status'])
/** Models reword the `description` of the same command from one call to the next. */
const SHELLS = new Set(['bash', 'pwsh'])
const FINGERPRINT_LENGTH = 10

export class RoundLog {
  /** @type {Round | undefined} */
  #round
  #frozen = false
  /** The calls of the current step that have no result yet. @type {Map<string, { name: string, text: string }>} */
  #open = new Map()
  #openSince = 0

  /** @param {(text: string) => string} hash */
  constructor(hash) {
    this.hash = hash
  }

  /** @param {number} number */
  start(number) {
    this.#round = { number, calls: 0, fingerprints: [], toolMs: 0 }
    this.#frozen = false
    this.#open.clear()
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
    if (!this.#round || this.#frozen || BOOKKEEPING.has(name)) return
    if (!this.#open.size) this.#openSince = time
    this.#open.set(callId, { name, text })
    this.#round.calls += 1
  }

  /** @param {string} callId @param {unknown} content @param {number} time */
  returned(callId, content, time) {
    const call = this.#open.get(callId)
    this.#open.delete(callId)
    if (!call || !this.#round || this.#frozen) return
    if (!this.#open.size) this.#round.toolMs += Math.max(time - this.#openSince, 0)
    const { fingerprints } = this.#round
    const print = this.#print(JSON.stringify([call.name, canonical(call.name, call.text), content]))
    if (fingerprints.includes(print)) return
    fingerprints.push(fingerprints.length < MAX_FINGERPRINTS ? print : this.#print(fingerprints.pop() + print))
  }

  /** @param {string} text */
  #print(text) {
    return this.hash(text).slice(0, FINGERPRINT_LENGTH)
  }
}

/** The same arguments in any key order and spacing. @param {string} name @param {string} text */
function canonical(name, text) {
  try {
    const value = JSON.parse(text, (_, part) =>
      part?.constructor === Object
        ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1)))
        : part,
    )
    return SHELLS.has(name) ? { ...value, description: undefined } : value
  } catch {
    return text // the model's arguments were not JSON
  }
}
