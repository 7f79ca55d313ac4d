// Whether a step brought an agent anything new. It has no clock and does no I/O.
//
// A step repeats if each of its calls was made before with the same result, nothing that could have changed that result
// has happened since, and it leaves the workspace as it has been before. Different calls repeat each other only if they
// could not run at all, for the same reason. A repeat that blocks for a second is a wait, and is not counted.
//
// Nothing here guesses from a command whether it writes. A call that was never seen with its result is taken to have
// changed something, and for the others loops.mjs looks at the files. Wherever the evidence is unclear, the answer is
// "new": a wrong stop costs more than a late one.
// client/novelty.py is its twin for replay. Both pass schemas/json/cases/steps.json.
import { orNothing } from './faults.mjs'

/**
 * @typedef {object} Call
 * @property {string} name
 * @property {string} text The same for two calls that ask for the same thing.
 * @property {boolean} [blocks] It asks to wait for a job's output.
 *
 * @typedef {object} Result
 * @property {string} text
 * @property {boolean} [isError]
 * @property {string} [media] Whatever is not text.
 * @property {boolean[]} [inner] For a script, whether each of the calls inside it failed.
 *
 * @typedef {object} Judged
 * @property {string} mark A repeat has the mark of the call that it repeats.
 * @property {boolean} isNew
 * @property {boolean} failed
 * @property {boolean} works It is not talk, and its result was never seen before.
 * @property {boolean} reads It is known to do nothing but read.
 * @property {boolean} polls It waited, or read a job that still runs.
 * @property {boolean} watches It is what an agent does that has no work but to watch a job.
 */

const MAX_SEEN = 4096
const MAX_TRENDS = 64
/** Of a long result, only this many characters at each end are compared, and its number of lines. */
const EDGE = 4000
/** The harness puts its markers within this many characters of a result's end. */
const ENDING = 400
/** An error such as "not found" is an answer, and means something only together with its question. */
const SHORT_ANSWER = 80
/** A message this long is a piece of work, such as a review or a translation. A shorter one is talk. */
const LONG_MESSAGE = 600
/** An agent may talk for this many steps while no agent works. Each further one counts as a repeat. */
const FREE_MESSAGES = 7
const WAIT_MS = 1000

export const BOOKKEEPING = new Set(['get_goal', 'todo_write', 'goal_quiescence_status'])
const SHELLS = new Set(['bash', 'pwsh'])
const EDITORS = new Set(['edit', 'write'])
/** These return only a receipt, so the call alone says what was done. */
const RECEIPTS = new Set([...EDITORS, 'subagent', 'subagent_fork'])
const WATCHERS = new Set(['job_output', 'job_list', 'list_agents', 'terminal_read'])
/** The tools that are known to change nothing. Any other may. */
const READERS = new Set([...BOOKKEEPING, ...WATCHERS, 'read', 'read_image', 'grep', 'glob'])

/** An echo whose words go to the output, and not to a file or a pipe. */
const ECHO =
  /\b(?:echo|printf|Write-Output|Write-Host)(?: -[neE]+)? ((?:"[^"\n]*"|'[^'\n]*'|[^"';&|>\n])+)(?=>&2|[;&\n]|\|\||$)/g
const COMMENT = /(?:^| )# [^"'\n]*$/gm
/** Half a second is a wait if it is on purpose. This also serves recordings that do not say how long a call took. */
const SLEEPS = /\b[sS]leep[ (]+(?:[1-9]|0?\.[5-9])/
/** This decides only whether a round watched a job, and never whether an agent is stopped. */
const READS_LOG = /^\w+ \S* (?:cat|grep|head|ls|ps|tail|wc) [^;&>\n]*$/
/** The harness's own markers. */
const RUNNING = /\[status: (?:running|stopping)/
const FAILED = /exit code:? -?[1-9]|\[(?:killed by|timed out|status: failed)/
/** The shell's complaint about a command that it could not start. */
const SHELL_ERROR = /^(?:\[stderr\]\n)?[\w/]*sh: (?:-c: )?(?:line \d+: )?(.*(?:command not found|syntax error|unexpected EOF).*)/

/** What differs from one run of a command to the next, whatever happened. Ids stay, since one may be the work done. */
const NOISE = [
  // The ids of jobs, and the line count of a shell that stays open.
  /sh(?:(?<=bash|pwsh)-[0-9a-f]+\b|: (?:-c: )?line \d+)/g,
  // Times of day, durations and speeds. Looking behind from the first digit makes the twin's search far quicker.
  new RegExp(
    String.raw`\d(?<![\d.:]\d)(?:\d?:\d\d:\d\d(?:[.,]\d+)?|\d*(?:[.,]\d+)?(?:[hm] ?[\d.]+){0,2} ?` +
      String.raw`(?:(?:[nuµm]?s|secs?|(?:mill?i)?[sS]e[ckg][ou]nd\w*|mins?|[mM]inut\w*|[kKMG]i?B/s)\b` +
      '|[毫ミリ]*秒|分钟|[밀리]*초|сек|мин|м?с(?![а-я])))',
    'g',
  ),
]
/** A failure has more noise: temporary names, fractions, labelled ids, and long tokens that are not plain words. */
const FAILURE_NOISE = /\/tmp\/[\w.-]+|\d+(?:\.\d+|,\d\d?)(?![\d%])|(?:\bid|_id|pid|PID|seed)["':= ]+\d+|(?<![\w-])(?=[a-zA-Z_-]*\d|tmp)[\w-]{6,}/g
/** Such as `test_api_v2`. */
const PLAIN = /^(?!tmp\w{6})(?:[a-zA-Z]*\d{0,9}[_-])*[a-zA-Z]*\d{0,9}$/
const NUMBER = /\d{1,9}/g

/**
 * Reads a call from its tool's name and its arguments as the model wrote them.
 * @param {string} name @param {string} args @returns {Call}
 */
export function understand(name, args) {
  const given = orNothing(() => JSON.parse(args, withKeysInOrder))
  // The harness refuses such a call, and its text alone tells it from another.
  if (given?.constructor !== Object) return { name, text: `${name} ${args}` }
  // Models reword the `description` of the same command or script from one call to the next, so it is left out.
  if (SHELLS.has(name)) return { name, text: `${name} ${given.workdir ?? ''} ${given.command}` }
  if (name === 'run_code') delete given.description
  return { name, text: `${name} ${JSON.stringify(given)}`, blocks: name === 'job_output' && given.wait === true }
}

/** @param {string} _ @param {any} part */
function withKeysInOrder(_, part) {
  if (part?.constructor !== Object) return part
  return Object.fromEntries(Object.entries(part).toSorted(([a], [b]) => (a < b ? -1 : 1)))
}

/** @param {string} text */
const unquoted = text => text.replace(/["']|\\n/g, '').trim()

/** Words that a command only says back are no news. @param {string} command @param {string} output */
function withoutEchoes(command, output) {
  if (command.length > EDGE || output.length > 4 * EDGE) return [command, output]
  command = command.replace(COMMENT, '')
  let lines = output.split('\n')
  for (const [echo, words] of command.matchAll(ECHO)) {
    const others = lines.filter(line => unquoted(line) !== unquoted(words))
    if (others.length < lines.length) command = command.replace(echo, 'echo')
    lines = others
  }
  return [command, lines.join('\n')]
}

/** @param {string} text @returns {string} */
function withoutNoise(text) {
  if (text.length <= 4 * EDGE) return NOISE.reduce((cleaned, pattern) => cleaned.replace(pattern, '#'), text).trim()
  // Noise varies in length, so each end is cut to size only after it has been cleaned.
  const [start, end] = [withoutNoise(text.slice(0, 2 * EDGE)), withoutNoise(text.slice(-2 * EDGE))]
  return `${start.slice(0, EDGE)} ${text.split('\n').length} ${end.slice(-EDGE)}`
}

/** @param {string} text */
const withoutIds = text => text.replace(FAILURE_NOISE, found => (PLAIN.test(found) ? found : '#'))

/** Why the call could not run at all, if it could not. @param {string} name @param {Result} result */
function refusalOf(name, { text, isError }) {
  // The first line says why an edit was refused, and the rest only quotes it.
  if (isError && EDITORS.has(name)) return text.split('\n', 1)[0]
  // The error of a search or of an MCP server may be its answer, however long.
  if (READERS.has(name) || name.startsWith('mcp__')) return undefined
  if (isError && text.length > SHORT_ANSWER) return text
  return SHELL_ERROR.exec(text.slice(0, EDGE))?.[1]
}

/** What one agent has done and seen, and how many of its steps in a row brought nothing new. */
export class Novelty {
  /** The steps that have waited since the last news. */
  polls = 0
  /** The steps in which it has talked since any agent of the session last worked. */
  messages = 0
  #repeats = 0
  #digest
  /** The calls made so far. @type {Map<string, boolean>} */
  #calls = new Map()
  /** For each result, message and workspace: the change after which it was last seen, and its mark. */
  #seen = /** @type {Map<string, { change: string, mark: string }>} */ (new Map())
  /** @type {Map<string, { numbers: number[], directions: number[], advances: number }>} */
  #trends = new Map()
  /** Names the latest thing after which any result is worth seeing once more. */
  #change = ''
  /** It has seen something for the first time since the last compaction. */
  #learned = false
  /** The last short file that it read. */
  #page = { text: '', form: '' }
  /** What the calls of the current step were. @type {Set<'new' | 'repeat' | 'wait' | 'poll' | 'talk' | 'act'>} */
  #step = new Set()

  /** @param {(text: string) => string} digest */
  constructor(digest) {
    this.#digest = digest
  }

  get repeats() {
    return Math.max(this.#repeats, this.messages - FREE_MESSAGES)
  }

  /** Whether the current step would count against the agent, unless it has changed the files. */
  get dependsOnFiles() {
    return this.#step.has('act') && (!this.#step.has('new') || this.messages >= FREE_MESSAGES)
  }

  /**
   * Takes in a call that has returned after `ms` milliseconds.
   * @param {Call} call @param {Result} result @param {number} ms @returns {Judged}
   */
  judge(call, result, ms) {
    const { name, text } = call
    const { isError, inner = [] } = result
    const ending = result.text.slice(-ENDING)
    const key = this.#digest(text)
    const known = this.#calls.has(key)
    remember(this.#calls, key, true, MAX_SEEN)
    // The calls inside a script have been judged already, so only what it prints is left.
    const acts = !READERS.has(name) && !inner.length
    const refusal = refusalOf(name, result)
    const failed = Boolean(isError || refusal || inner.includes(true) || (acts && FAILED.test(ending)))
    const forms = [this.#form(call, result, failed), ...(refusal ? [this.#digest(refusal)] : [])]
    const first = !forms.some(form => this.#seen.has(form))
    const { isNew, mark } = this.#see(forms, first && acts && !isError && !refusal)

    const running = name === 'job_output' && RUNNING.test(ending)
    const waited = ms >= WAIT_MS || (SHELLS.has(name) && SLEEPS.test(text))
    const talks = name === 'send_message' && text.length < LONG_MESSAGE
    this.#step.add(isNew ? 'new' : 'repeat')
    if (waited) this.#step.add('poll')
    if (waited || (call.blocks && running)) this.#step.add('wait')
    if (talks) this.#step.add('talk')
    if (!READERS.has(name)) this.#step.add('act')
    const reads = !acts || READS_LOG.test(text)
    // A command that may change something, and keeps printing news, could be the work itself.
    const watches = reads ? known || waited || WATCHERS.has(name) : known && (waited || !isNew)
    return { mark, isNew, failed, works: first && !talks && !inner.length, reads, polls: waited || running, watches }
  }

  /** Takes in a job's or an agent's message. A new one is a change, since someone else has worked. @param {string} text */
  hear(text) {
    const form = this.#digest(withoutIds(withoutNoise(text)))
    if (this.#seen.has(form)) return
    this.#see([form], true)
    this.startRound()
    if (text.length >= LONG_MESSAGE) this.messages = 0
  }

  /**
   * Takes in the workspace as the current step has left it.
   * @param {string} state
   * @param {boolean} touched False if it is known that the step wrote nothing.
   * @returns {string | undefined} A mark, if the step has made it as it never was before.
   */
  seeFiles(state, touched) {
    const changed = touched && !this.#seen.has(state)
    const { mark } = this.#see([state], changed)
    if (!changed) return undefined
    this.#step = new Set(['new'])
    this.messages = 0
    return mark
  }

  /**
   * Counts the calls of one model reply as one step. A reply with no call leaves the counts as they are.
   * @returns {boolean} Whether the step waited.
   */
  endStep() {
    const step = this.#step
    this.#step = new Set()
    if (step.has('talk')) this.messages += 1
    if (step.has('poll')) this.polls += 1
    if (step.has('new')) this.startRound()
    else if (step.has('wait')) this.#repeats = 0
    else if (step.size) this.#repeats += 1
    return step.has('poll')
  }

  /** Talk goes on counting, since two agents can trade words across rounds. */
  startRound() {
    this.#repeats = this.polls = 0
  }

  startAgain() {
    this.#repeats = this.polls = this.messages = 0
  }

  /** A person or a schedule has asked for work, so any result is news once more. */
  asked() {
    this.startAgain()
    this.#change = this.#digest(this.#change)
  }

  /** The model no longer has what it read. Reading it again is news, unless that is all it did since the last time. */
  compacted() {
    if (this.#learned) this.#change = this.#digest(this.#change)
    this.#learned = false
  }

  /**
   * Remembers something under each of its forms. It is new unless one of them was seen since the last change.
   * @param {string[]} forms @param {boolean} changes
   */
  #see(forms, changes) {
    if (changes) this.#change = forms[0]
    const earlier = forms.flatMap(form => this.#seen.get(form) ?? [])
    this.#learned ||= !earlier.length
    const same = earlier.find(({ change }) => change === this.#change)
    const mark = same?.mark ?? this.#digest(this.#change + forms[0])
    for (const form of forms) remember(this.#seen, form, { change: this.#change, mark }, MAX_SEEN)
    return { isNew: !same, mark }
  }

  /** The digest of a call with its result. @param {Call} call @param {Result} result @param {boolean} failed */
  #form({ name, text: asked }, { text, media = '', inner = [] }, failed) {
    if (!failed && RECEIPTS.has(name)) return this.#digest(asked)
    if (!failed && name === 'read') return this.#formOfPage(text)
    if (SHELLS.has(name)) [asked, text] = withoutEchoes(asked, text)
    else if (inner.length || BOOKKEEPING.has(name)) asked = name
    text = withoutNoise(text) + media
    return failed ? this.#formOfFailure(asked, withoutIds(text)) : this.#digest(`${asked}\n${text}`)
  }

  /** Lines of the short file that was just read are that same read. The first line names the file. @param {string} text */
  #formOfPage(text) {
    if (text.length > 2 * EDGE) return this.#digest(text)
    const page = this.#page.text
    const lines = page.startsWith(`${text.split('\n', 1)[0]}\n`) && text.match(/^\d+:.*/gm)
    if (!lines || !lines.every(line => page.includes(`\n${line}\n`))) this.#page = { text, form: this.#digest(text) }
    return this.#page.form
  }

  /**
   * A failure that differs only in its numbers is news while one of them moves steadily, as in "12 failed", "11 failed".
   * One that goes up by one counts attempts, and one that has gone both ways is a duration or an id, in any language.
   * @param {string} asked @param {string} text
   */
  #formOfFailure(asked, text) {
    const shape = this.#digest(JSON.stringify([asked, text.split(NUMBER)]))
    const numbers = (text.match(NUMBER) ?? []).map(Number)
    const trend = this.#trends.get(shape) ?? { numbers, directions: numbers.map(() => 0), advances: 0 }
    for (const [index, number] of numbers.entries()) {
      const move = number - trend.numbers[index]
      // A direction is 0 until its number has moved, and NaN once that has moved both ways.
      const steady = move * trend.directions[index] >= 0
      if (move) trend.directions[index] = steady ? Math.sign(move) : NaN
      if (steady && move !== 0 && move !== 1) trend.advances += 1
    }
    remember(this.#trends, shape, { ...trend, numbers }, MAX_TRENDS)
    return `${shape}${trend.advances}`
  }
}

/**
 * Keeps the `most` entries that were last used.
 * @template Value
 * @param {Map<string, Value>} memory @param {string} key @param {Value} value @param {number} most
 */
function remember(memory, key, value, most) {
  memory.delete(key)
  memory.set(key, value)
  if (memory.size > most) memory.delete(memory.keys().next().value ?? '')
}
