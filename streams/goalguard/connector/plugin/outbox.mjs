// Reports that Kafka does not hold yet. Each process has one file, to which it appends reports and acks,
// and the next process on the same home adopts the files of those that died.
import { randomUUID } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { safely, warn } from './faults.mjs'
import { unpaid } from './meter.mjs'
import { SpareSpace } from './spare-space.mjs'

/**
 * @typedef {import('./protocol.mjs').Report} Report
 * @typedef {import('./meter.mjs').Paid} Paid
 * @typedef {{ at: number, report: Report, paid?: Paid, kept: boolean, sent?: boolean }} Entry
 *   `kept` entries are on disk too.
 */

export const MAX_REPORTS = 2_000
const MAX_LINES = 2 * MAX_REPORTS
/** A process id can be reused or belong to another container, so a live owner also touches its file. */
export const ABANDONED_MS = 60_000
const FILE_NAME = /^(\d+)-[0-9a-f-]+\.jsonl$/
const PRIVATE = { mode: 0o600 }
const FOLDER = { recursive: true, mode: 0o700 }

const newName = () => `${process.pid}-${randomUUID()}.jsonl`

export class Outbox {
  /** Oldest first. @type {Entry[]} */
  entries = []
  #lines = 0
  /** Adopted files, which stay until their reports are safe in our own. @type {Set<string>} */
  #adopted = new Set()
  /** The last write failed, so the file is behind, and the totals go to the spare space until a rewrite succeeds. */
  #full = false

  /** @param {string} directory */
  constructor(directory) {
    this.directory = directory
    this.file = path.join(directory, newName())
    this.spare = new SpareSpace(path.join(directory, '../spare'), newName)
    this.#onDisk(() => fs.mkdirSync(directory, FOLDER))
  }

  /** @param {Report} report @param {boolean} kept False for a report that says nothing new. @param {Paid} [paid] */
  add(report, kept, paid) {
    const entry = { at: Date.now(), report, paid, kept }
    this.entries.push(entry)
    if (this.entries.length > MAX_REPORTS) this.#rewrite()
    else if (kept) this.#append({ at: entry.at, report, paid })
  }

  /** Kafka holds this report, or never will. @param {string} meter @param {number} seq */
  remove(meter, seq) {
    const index = this.entries.findIndex(({ report }) => report.meter === meter && report.seq === seq)
    if (index < 0) return
    const [{ report, kept }] = this.entries.splice(index, 1)
    if (kept && this.entries.some(entry => entry.kept)) this.#append({ done: `${meter}:${seq}` })
    else if (kept) this.#rewrite()
    return report
  }

  /**
   * If the home was enrolled anew, the guard takes each session for a new one and would charge its totals again.
   * @param {string} instance
   * @param {string[]} restarted Meters whose successors report what they still owed.
   */
  readdress(instance, restarted) {
    const elsewhere = this.entries.filter(({ paid }) => paid && paid.instance !== instance)
    if (!elsewhere.length && !restarted.length) return
    const latest = new Map(elsewhere.map(({ report, paid }) => [report.meter, paid]))
    this.entries = this.entries.flatMap(({ at, report, paid, kept }) => {
      if (restarted.includes(report.meter)) return []
      const earlier = latest.get(report.meter)
      return earlier
        ? { at, report: { ...report, ...unpaid(report, earlier) }, kept }
        : { at, report, paid, kept }
    })
    this.#rewrite()
  }

  /** After a lost connection: all is to be sent again, and what was only a question is dropped. */
  rewind() {
    this.entries = this.entries.filter(entry => entry.kept)
    for (const entry of this.entries) entry.sent = false
  }

  /** Shows that this process lives, and takes over the reports of any that does not. */
  tend() {
    this.#onDisk(() => {
      const folders = [this.directory, this.spare.directory].filter(folder => fs.existsSync(folder))
      const files = folders.flatMap(folder => fs.readdirSync(folder).map(name => path.join(folder, name)))
      const claimed = files.flatMap(file => this.#claim(file) ?? [])
      const adopted = claimed.map(read).sort((a, b) => (a[0]?.at ?? 0) - (b[0]?.at ?? 0))
      this.entries = [...adopted.flat(), ...this.entries]
      for (const file of claimed) this.#adopted.add(file)
      if (this.#full || this.#adopted.size || (this.#lines && !fs.existsSync(this.file))) this.#save()
      else if (this.#lines) fs.utimesSync(this.file, new Date(), new Date())
      this.spare.stock()
    })
  }

  /** Of several processes that start at once, only one can rename the file. @param {string} file */
  #claim(file) {
    const owner = Number(FILE_NAME.exec(path.basename(file))?.[1])
    if (!owner || file === this.file || file === this.spare.file || this.#adopted.has(file)) return
    try {
      if (lives(owner) && Date.now() - fs.statSync(file).mtimeMs < ABANDONED_MS) return
      const mine = path.join(path.dirname(file), newName())
      fs.utimesSync(file, new Date(), new Date())
      fs.renameSync(file, mine)
      return mine
    } catch (error) {
      if (/** @type {any} */ (error).code !== 'ENOENT') throw error
    }
  }

  /** @param {object} line */
  #append(line) {
    if (this.#full) this.#keepTotals()
    else if (++this.#lines > MAX_LINES) this.#rewrite()
    else this.#onDisk(() => fs.appendFileSync(this.file, `\n${JSON.stringify(line)}`, PRIVATE))
  }

  #rewrite() {
    this.#onDisk(() => this.#save())
  }

  #save() {
    if (this.entries.length > MAX_REPORTS) this.entries = thin(this.entries, MAX_REPORTS * 0.75)
    const lines = this.entries.filter(entry => entry.kept).map(lineOf)
    this.#lines = lines.length
    if (lines.length) {
      fs.mkdirSync(this.directory, FOLDER)
      fs.writeFileSync(`${this.file}.new`, lines.join('\n'), PRIVATE)
      fs.renameSync(`${this.file}.new`, this.file)
    } else fs.rmSync(this.file, { force: true })
    for (const file of this.#adopted) fs.rmSync(file, { force: true })
    this.#adopted.clear()
    this.spare.release()
    this.#full = false
  }

  /** A full disk costs detail only: the reports still go out from memory. @param {() => unknown} action */
  #onDisk(action) {
    try {
      action()
    } catch (error) {
      warn(`cannot write its outbox (${/** @type {any} */ (error).code ?? error}), and keeps only totals on disk.`)
      this.#full = true
      this.#keepTotals()
    }
  }

  /** A meter's last report holds all its usage. */
  #keepTotals() {
    safely('keep totals on disk', () => {
      fs.rmSync(`${this.file}.new`, { force: true })
      const last = new Map(this.entries.filter(entry => entry.kept).map(entry => [entry.report.meter, entry]))
      const spenders = [...last.values()].filter(({ report }) => Object.keys(report.usage).length)
      if (spenders.length) this.spare.keep(spenders.map(lineOf).join('\n'))
      else this.spare.release()
    })()
  }
}

/** @param {Entry} entry */
const lineOf = ({ at, report, paid }) => JSON.stringify({ at, report, paid })

/**
 * Drops detail before totals: a meter's last report holds all its usage, and its first says where it began.
 * @param {Entry[]} entries
 * @param {number} size
 */
function thin(entries, size) {
  const kept = entries.filter(entry => entry.kept)
  const last = new Set(new Map(kept.map(entry => [entry.report.meter, entry])).values())
  const first = new Set(new Map(kept.toReversed().map(entry => [entry.report.meter, entry])).values())
  const worth = (/** @type {Entry} */ entry) => (last.has(entry) ? 2 : first.has(entry) ? 1 : 0)
  const dropped = new Set(entries.toSorted((a, b) => worth(a) - worth(b)).slice(0, entries.length - size))
  return entries.filter(entry => !dropped.has(entry))
}

/** @param {string} file @returns {Entry[]} */
function read(file) {
  /** @type {Map<string, Entry>} */
  const entries = new Map()
  for (const line of fs.readFileSync(file, 'utf8').split('\n')) {
    try {
      const { at, report, paid, done } = JSON.parse(line)
      if (done) entries.delete(done)
      else entries.set(`${report.meter}:${report.seq}`, { at, report, paid, kept: true })
    } catch {
      // A line that a crash or a full disk cut short. The meter's next report has its totals.
    }
  }
  return [...entries.values()]
}

/**
 * This process's own id on another file means an earlier load of the plugin, or an earlier container.
 * @param {number} pid
 */
function lives(pid) {
  try {
    return pid !== process.pid && process.kill(pid, 0)
  } catch (error) {
    return /** @type {any} */ (error).code === 'EPERM'
  }
}
