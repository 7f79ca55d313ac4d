// What this host remembers, so that its limits bind with no guard to ask: the briefing, each session's counts, and
// what people have drawn beyond the allowance. The processes that share a home share these files. If a file cannot be
// written, as on a full disk, this process goes on from what it has in memory.
import fs from 'node:fs'
import path from 'node:path'
import { UNBRIEFED } from './constants.mjs'
import { safely } from './faults.mjs'
import * as reserves from './reserves.mjs'

/**
 * @typedef {import('./protocol.mjs').Briefing} Briefing
 * @typedef {import('./offline.mjs').Counts} Counts
 * @typedef {{ reserves: reserves.Drawings, haltCalls: number[] }} Drawn
 *   `haltCalls` has the time of each call that a person was given under a halt, in the last hour.
 */

const HOUR_MS = 3_600_000
/** The counts of a session that has been silent for this long are dropped. */
const COUNTS_MS = 90 * 24 * HOUR_MS
const COUNTS_BYTES = 512
const MAX_LISTED_MODELS = 64

export class Memory {
  /** With how far the gateway's clock was ahead of this host's. @type {Briefing & { skewMs?: number }} */
  briefing
  /** @type {Drawn} */
  #drawn = { reserves: {}, haltCalls: [] }
  #drawnIsSaved = true
  #lastUnspent = ''
  #home
  #countsFolder

  /** @param {import('./home.mjs').Home} home */
  constructor(home) {
    this.#home = home
    this.#countsFolder = path.join(home.directory, 'counts')
    this.briefing = this.#read('briefing.json') ?? UNBRIEFED
    safely('tidy its counts', () => this.#dropOldCounts())()
  }

  /** By the gateway's clock, which sets prices and budgets' windows. */
  get timeOfDay() {
    return Date.now() + (this.briefing.skewMs ?? 0)
  }

  /** A briefing lists only the prices that are news, so the others are kept. @param {Briefing} briefing */
  brief(briefing) {
    const older = Object.entries(this.briefing.listed).filter(([model]) => !Object.hasOwn(briefing.listed, model))
    const listed = Object.fromEntries([...older, ...Object.entries(briefing.listed)].slice(-MAX_LISTED_MODELS))
    this.briefing = { ...briefing, listed, skewMs: briefing.at - Date.now() }
    safely('keep its limits', () => this.#home.write('briefing.json', JSON.stringify(this.briefing)))()
  }

  /** @param {string} session @returns {Counts | undefined} */
  countsOf(session) {
    return this.#read(path.join('counts', this.#countsName(session)))
  }

  /**
   * Gives a function that saves the session's counts. It runs after every model call, so it overwrites the file in
   * place, at a fixed length. That is several times faster than a rename, and needs no new block on a full disk.
   * @param {string} session
   * @returns {(counts: Counts) => void}
   */
  saverOf(session) {
    const file = path.join(this.#countsFolder, this.#countsName(session))
    const options = { flag: fs.constants.O_WRONLY | fs.constants.O_CREAT, mode: 0o600 }
    return safely('keep its counts', (/** @type {Counts} */ counts) =>
      fs.writeFileSync(file, JSON.stringify(counts).padEnd(COUNTS_BYTES), /** @type {any} */ (options)),
    )
  }

  /** @param {{ tokens: number, usd: number }} amount */
  reserveFits({ tokens, usd }) {
    return reserves.fits(this.#current().reserves, this.briefing, tokens, usd, this.timeOfDay)
  }

  /** @param {{ tokens: number, usd: number }} amount */
  drawReserve({ tokens, usd }) {
    const drawn = this.#current()
    this.#keep({ ...drawn, reserves: reserves.drawn(drawn.reserves, this.briefing, tokens, usd, this.timeOfDay) })
  }

  /** Takes what an answer says is left of each budget. @param {Record<string, reserves.Reserve>} unspent */
  hearUnspent(unspent) {
    const text = JSON.stringify(unspent)
    // Until a budget is nearly spent, every answer says the same.
    if (text === this.#lastUnspent || text === '{}') return
    this.#lastUnspent = text
    const drawn = this.#current()
    this.#keep({ ...drawn, reserves: reserves.heard(drawn.reserves, this.briefing, unspent, this.timeOfDay) })
  }

  /** Under a halt, all the instance's sessions share one hour's calls. @param {number} perHour */
  haltCallsLeft(perHour) {
    return Math.max(perHour - this.#recentHaltCalls().length, 0)
  }

  drawHaltCall() {
    this.#keep({ ...this.#current(), haltCalls: [...this.#recentHaltCalls(), Date.now()] })
  }

  #recentHaltCalls() {
    return this.#current().haltCalls.filter(time => Math.abs(Date.now() - time) < HOUR_MS)
  }

  /** Read afresh each time, as another process may have drawn since. */
  #current() {
    return (this.#drawnIsSaved && /** @type {Drawn | undefined} */ (this.#read('drawn.json'))) || this.#drawn
  }

  /** @param {Drawn} drawn */
  #keep(drawn) {
    this.#drawn = drawn
    this.#drawnIsSaved = false
    safely('keep what was drawn', () => {
      this.#home.write('drawn.json', JSON.stringify(drawn))
      this.#drawnIsSaved = true
    })()
  }

  /** @param {string} name @returns {any} */
  #read(name) {
    return safely(`read ${name}`, () => JSON.parse(this.#home.read(name)?.toString() || 'null'))() ?? undefined
  }

  /** @param {string} session */
  #countsName(session) {
    return `${this.#home.hash(session).slice(0, 24)}.json`
  }

  #dropOldCounts() {
    fs.mkdirSync(this.#countsFolder, { recursive: true, mode: 0o700 })
    for (const name of fs.readdirSync(this.#countsFolder)) {
      const file = path.join(this.#countsFolder, name)
      const changedAt = fs.statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? Date.now()
      if (Date.now() - changedAt > COUNTS_MS) fs.rmSync(file, { force: true })
    }
  }
}
