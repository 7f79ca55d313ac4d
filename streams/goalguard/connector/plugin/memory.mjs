// What this host remembers, so that its limits bind with no guard to ask: the briefing, each session's counts, and
// what people have drawn beyond the allowance. The processes that share a home share these files. Each is checked
// when it is read. If one cannot be written, as on a full disk, this process goes on from what it has in memory.
import fs from 'node:fs'
import path from 'node:path'
import { UNBRIEFED } from './constants.mjs'
import { orNothing, safely, warn } from './faults.mjs'

/**
 * @typedef {import('./protocol.mjs').Briefing} Briefing
 * @typedef {import('./offline.mjs').Counts} Counts
 * @typedef {import('./draws.mjs').Draw} Draw
 * @typedef {(value: any) => boolean} Check
 */

const DAY_MS = 86_400_000
/** Files that nobody has written for this long are dropped. */
const KEPT_MS = 90 * DAY_MS
/** Each file of draws covers more than a budget's longest window, so the latest two hold all that matter. */
const DRAWS_FILE_MS = 32 * DAY_MS
const COUNTS_BYTES = 1024
const MAX_LISTED_MODELS = 64

const isNumber = Number.isFinite
/** @type {(check: Check) => Check} */
const optional = check => value => value === undefined || value === null || check(value)
/** @type {(check: Check) => Check} */
const each = check => value => value instanceof Object && Object.values(value).every(check)
/** @type {(checks: Record<string, Check>) => Check} */
const having = checks => value =>
  value instanceof Object && Object.entries(checks).every(([key, check]) => check(value[key]))
/** @type {Check} */
const isRates = value => Array.isArray(value) && value.length === 4 && value.every(isNumber)
/** @type {Check} */
const isLimit = value => Number.isSafeInteger(value) && value > 0
const AMOUNT = { tokens: optional(isNumber), usd: optional(isNumber) }
const isCounts = having({
  rounds: isNumber,
  used: each(isNumber),
  setAside: optional(each(isNumber)),
  limits: optional(each(isLimit)),
  nextLimits: optional(each(isLimit)),
  warned: optional(Array.isArray),
})
const isDraw = having({ at: isNumber, ...AMOUNT, left: optional(having(AMOUNT)) })
const isBriefing = having({
  at: isNumber,
  skewMs: optional(isNumber),
  allowance: having({
    fresh: each(isNumber),
    overrunPercent: value => value === null || isNumber(value),
    share: value => value === null || isNumber(value),
    offlineRounds: isNumber,
    attendedCalls: isNumber,
  }),
  counting: having({ maxUsd: Boolean, maxTokens: Boolean }),
  reserves: each(having({ amount: having(AMOUNT), resetsAt: isNumber, windowMs: isNumber })),
  prices: each(isRates),
  listed: each(value => Array.isArray(value) && value.every(having({ rates: isRates }))),
  fallback: isRates,
})

/** @param {string} text @param {Check} check @returns {any} Undefined unless it is JSON that passes the check. */
function parse(text, check) {
  const value = orNothing(() => JSON.parse(text))
  return check(value) ? value : undefined
}

export class Memory {
  /** With how far the gateway's clock was ahead of this host's. @type {Briefing & { skewMs?: number }} */
  briefing
  /** Draws that are in no file of this release: those of 0.2.0, and those that could not be written. @type {Draw[]} */
  #otherDraws
  /** The files' draws, and the sizes at which they were read. @type {{ sizes: string, draws: Draw[] }} */
  #cache = { sizes: '', draws: [] }
  #home
  #folder

  /** @param {import('./home.mjs').Home} home */
  constructor(home) {
    this.#home = home
    this.#folder = path.join(home.directory, 'counts')
    const briefing = this.#read('briefing.json', isBriefing)
    this.briefing = briefing instanceof Object ? briefing : UNBRIEFED
    this.#otherDraws = drawsOfFormat2(
      this.#read('drawn.json', having({ reserves: each(Boolean), haltCalls: Array.isArray })),
    )
    safely('tidy its counts', () => this.#dropOldFiles())()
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

  /**
   * The session's counts, and a function that saves them. That runs after every model call, so it overwrites the file
   * in place with one write. This is several times faster than a rename, and needs no new block on a full disk.
   * @param {string} session
   * @returns {{ counts: Counts | 'damaged' | undefined, save: (counts: Counts) => void }}
   */
  countsOf(session) {
    const name = this.#nameOf(session, 'json')
    const file = path.join(this.#home.directory, name)
    const counts = this.#read(name, isCounts)
    // What is damaged may be longer than what replaces it.
    let flag = fs.constants.O_WRONLY | fs.constants.O_CREAT | (counts === 'damaged' ? fs.constants.O_TRUNC : 0)
    const save = safely('keep its counts', (/** @type {Counts} */ latest) => {
      fs.writeFileSync(file, JSON.stringify(latest).padEnd(COUNTS_BYTES), /** @type {any} */ ({ flag, mode: 0o600 }))
      flag &= ~fs.constants.O_TRUNC
    })
    return { counts, save }
  }

  /** The session's `/guard request` that has no answer yet. @param {string} session @returns {import('./request.mjs').Ask | undefined} */
  requestOf(session) {
    const ask = this.#read(this.#nameOf(session, 'request'), having({ id: Boolean }))
    return ask === 'damaged' ? undefined : ask
  }

  /** @param {string} session @param {import('./request.mjs').Ask | undefined} ask */
  keepRequest(session, ask) {
    const name = this.#nameOf(session, 'request')
    const remove = () => fs.rmSync(path.join(this.#home.directory, name), { force: true })
    safely('keep a request', ask ? () => this.#home.write(name, JSON.stringify(ask)) : remove)()
  }

  /** Another process may have drawn since the last look. @returns {Draw[]} */
  draws() {
    const files = [this.#drawsFile(-1), this.#drawsFile(0)]
    const sizes = files.map(file => fs.statSync(file, { throwIfNoEntry: false })?.size ?? 0)
    if (`${sizes}` !== this.#cache.sizes) {
      const lines = files.flatMap((file, index) => (sizes[index] ? fs.readFileSync(file, 'utf8').split('\n') : []))
      this.#cache = { sizes: `${sizes}`, draws: lines.flatMap(line => parse(line, isDraw) ?? []) }
    }
    return [...this.#otherDraws, ...this.#cache.draws]
  }

  /** Appends, so that no process can write over another's draws, and a torn line costs only itself. @param {Draw[]} draws */
  draw(draws) {
    const saved = safely('keep what was drawn', () => {
      fs.appendFileSync(this.#drawsFile(0), draws.map(draw => `\n${JSON.stringify(draw)}`).join(''), { mode: 0o600 })
      return true
    })()
    if (!saved) this.#otherDraws.push(...draws)
  }

  /** @param {string} session @param {string} extension */
  #nameOf(session, extension) {
    return path.join('counts', `${this.#home.hash(session).slice(0, 24)}.${extension}`)
  }

  /** @param {number} offset -1 for the file before the present one. */
  #drawsFile(offset) {
    return path.join(this.#folder, `draws-${Math.floor(Date.now() / DRAWS_FILE_MS) + offset}.jsonl`)
  }

  /** @param {string} name @param {Check} check @returns {any} Undefined if there is no such file, and else maybe `damaged`. */
  #read(name, check) {
    if (!fs.existsSync(path.join(this.#home.directory, name))) return undefined
    const value = parse(safely(`read ${name}`, () => this.#home.text(name))() ?? '', check)
    if (!value) warn(`its file ${name} is damaged, so it goes by what the guard tells it.`)
    return value ?? 'damaged'
  }

  #dropOldFiles() {
    fs.mkdirSync(this.#folder, { recursive: true, mode: 0o700 })
    for (const name of fs.readdirSync(this.#folder)) {
      const file = path.join(this.#folder, name)
      const changedAt = fs.statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? Date.now()
      if (Date.now() - changedAt > KEPT_MS) fs.rmSync(file, { force: true })
    }
  }
}

/**
 * Release 0.2.0 kept each budget's sum with the end of its window, and the times of its calls under a halt.
 * @param {{ reserves?: Record<string, Draw & { window: number }>, haltCalls?: number[] }} [drawn]
 * @returns {Draw[]}
 */
function drawsOfFormat2({ reserves = {}, haltCalls = [] } = {}) {
  const spent = Object.entries(reserves).map(([budget, sum]) => ({ ...sum, budget, at: sum.window - 1 }))
  return [...spent, ...haltCalls.map(at => ({ at, answer: /** @type {const} */ (true) }))].filter(isDraw)
}
