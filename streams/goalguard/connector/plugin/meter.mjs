// One session's model calls, children included, since the connector attached to it.
import { randomUUID } from 'node:crypto'
import { now } from './clock.mjs'
import { MAX_MODELS } from './protocol.mjs'

const BUCKETS = ['inputTokens', 'outputTokens', 'cacheReadTokens', 'cacheWriteTokens']
const OTHER_MODELS = 'other/other'

export class Meter {
  id = randomUUID().replaceAll('-', '').slice(0, 16)
  total = 0
  lastCall = 0
  streams = 0
  /** Agents whose call is admitted but not yet sent, so that children cannot all take the same room. @type {Set<string>} */
  admitted = new Set()
  /** @type {Map<string, number[]>} */
  #usage = new Map()
  #minted = now()

  get clock() {
    return now() - this.#minted
  }

  get inFlight() {
    return this.streams + this.admitted.size
  }

  get usage() {
    return Object.fromEntries(this.#usage)
  }

  /**
   * @param {string} model
   * @param {Record<string, number | undefined>} usage
   * @param {boolean} typical False for a title or a compaction, whose size says nothing of the next step's.
   */
  charge(model, usage, typical) {
    const name = this.#usage.has(model) || this.#usage.size < MAX_MODELS - 1 ? model : OTHER_MODELS
    const counts = BUCKETS.map(bucket => count(usage[bucket]))
    const before = this.#usage.get(name)
    this.#usage.set(name, counts.map((tokens, index) => tokens + (before?.[index] ?? 0)))
    const tokens = counts.reduce((sum, part) => sum + part)
    this.total += tokens
    if (typical) this.lastCall = tokens
  }
}

/** A provider's odd figure must not make every later report invalid. @param {unknown} value */
function count(value) {
  return Number.isFinite(value) ? Math.min(Math.max(Math.round(Number(value)), 0), 2 ** 40) : 0
}
