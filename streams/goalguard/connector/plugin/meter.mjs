// One session's model calls, children included, since the connector attached to it.
import { randomUUID } from 'node:crypto'
import { sum } from './bill.mjs'
import { now, sleptMs } from './clock.mjs'
import { ESTIMATED, HOUR_CACHE, MAX_MODELS, SEARCHES } from './protocol.mjs'

const BUCKETS = ['inputTokens', 'outputTokens', 'cacheReadTokens', 'cacheWriteTokens']
const OTHER_MODELS = 'other/other'
/** The gateway refuses a report past these. A call has up to two sets of buckets, the exact and the estimated. */
const MAX_CALL_TOKENS = 10 ** 9
const MAX_METER_TOKENS = 10 ** 12
const MAX_BUCKET_TOKENS = MAX_CALL_TOKENS / (2 * BUCKETS.length)

/**
 * @typedef {Record<string, number[]>} Usage
 * @typedef {{ usage: Usage, calls?: Record<string, number> }} Totals
 * @typedef {Totals & { instance: string }} Paid What Kafka is known to hold, and under which instance.
 */

const newId = () => randomUUID().replaceAll('-', '').slice(0, 16)

/** @param {Totals} totals @param {Paid} paid @returns {Required<Totals>} */
export function unpaid({ usage, calls = {} }, paid) {
  const less = (/** @type {string} */ model) =>
    usage[model].map((tokens, index) => Math.max(tokens - (paid.usage[model]?.[index] ?? 0), 0))
  const fewer = (/** @type {string} */ name) => Math.max(calls[name] - (paid.calls?.[name] ?? 0), 0)
  return {
    usage: Object.fromEntries(Object.keys(usage).map(model => [model, less(model)])),
    calls: Object.fromEntries(Object.keys(calls).map(name => [name, fewer(name)])),
  }
}

export class Meter {
  id = newId()
  /** @type {Paid | undefined} */
  paid
  total = 0
  lastCall = 0
  lastInput = 0
  /** The tokens of the latest search query. */
  lastSearch = 0
  /** How long the process had slept when the meter was made. */
  sleptBefore = sleptMs()
  /** It is replaced at each change, since reports keep it. @type {Usage} */
  usage = {}
  /** By entry of `usage`, and replaced as that is. @type {Record<string, number>} */
  calls = {}
  #minted = now()

  get clock() {
    return now() - this.#minted
  }

  /** Becomes a new meter that holds only what was not yet charged. @param {Paid} paid */
  restart(paid) {
    Object.assign(this, unpaid(this, paid))
    this.total = Object.values(this.usage).flat().reduce((sum, part) => sum + part, 0)
    this.id = newId()
    this.paid = undefined
    this.#minted = now()
    this.sleptBefore = sleptMs()
  }

  /**
   * @param {string} model
   * @param {import('./bill.mjs').Bill} bill
   * @param {boolean} typical False for a title or a compaction, whose size says nothing of the next step's.
   */
  charge(model, { exact, estimated }, typical) {
    const before = this.total
    if (exact) this.#add(model, exact.hourCacheTokens ? HOUR_CACHE : '', exact, 1)
    if (estimated && sum(estimated) > 0) this.#add(model, ESTIMATED, estimated, exact ? 0 : 1)
    if (!exact && !estimated) return
    const tokens = this.total - before
    this.lastInput = Math.max(tokens - count(exact?.outputTokens) - count(estimated?.outputTokens), 0)
    if (typical) this.lastCall = tokens
  }

  /** @param {string} model @param {string} mark @param {Record<string, number | undefined>} usage @param {number} calls */
  #add(model, mark, usage, calls) {
    const fits = Object.hasOwn(this.usage, model + mark) || Object.keys(this.usage).length < MAX_MODELS - 3
    const name = (fits ? model : OTHER_MODELS) + mark
    const counts = BUCKETS.map(bucket => count(usage[bucket]))
    if (this.total + MAX_CALL_TOKENS > MAX_METER_TOKENS) return
    const totals = counts.map((tokens, index) => tokens + (this.usage[name]?.[index] ?? 0))
    this.usage = { ...this.usage, [name]: totals }
    this.total += counts.reduce((sum, part) => sum + part)
    this.#countCalls(name, calls)
    this.#countCalls(name + SEARCHES, count(usage.searches))
  }

  /** @param {string} name @param {number} more */
  #countCalls(name, more) {
    const fits = name in this.calls || Object.keys(this.calls).length < MAX_MODELS
    if (more && fits) this.calls = { ...this.calls, [name]: (this.calls[name] ?? 0) + more }
  }
}

/** A provider's odd figure must not make every later report invalid. @param {unknown} value */
function count(value) {
  return Number.isFinite(value) ? Math.min(Math.max(Math.round(Number(value)), 0), MAX_BUCKET_TOKENS) : 0
}
