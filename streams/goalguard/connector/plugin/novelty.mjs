// Whether a tool call brought an agent anything new. It has no clock and does no I/O.
//
// A call is new if it is a change that the agent has not made before, or if its result is one that the agent has not
// seen since its last such change. Results are compared without times, durations, ids, temporary names and what the
// command only echoes. A step that brings nothing new, and does not wait on purpose, is a repeat.
//
// Wherever the text leaves it open, the answer is "new": a wrong stop costs more than a late one.
// client/novelty.py is its twin for replay. Both pass schemas/json/cases/steps.json.

/**
 * @typedef {object} Call A tool call, as far as it can be understood before it has run.
 * @property {string} name
 * @property {string} text The same for two calls that ask for the same thing.
 * @property {'reads' | 'acts' | 'writes'} effect One that `acts` may have changed something, if it succeeded.
 *   One that `writes` counts as a change even if it failed, as when a command edits a file and then runs a test.
 * @property {string[]} echoes The lines that it prints whatever happens.
 * @property {boolean} blocks It reads a job, and waits for its output.
 *
 * @typedef {{ text: string, isError?: boolean, media?: string }} Result `media` is whatever is not text.
 * @typedef {'new' | 'wait' | 'repeat'} Verdict
 *
 * @typedef {object} Judged
 * @property {Verdict} verdict
 * @property {string} mark A repeat has the mark of the call that it repeats.
 * @property {boolean} polls It waited on purpose, or read a job that still runs.
 * @property {boolean} watches It is what an agent does that has no work but to watch a job.
 */

const MAX_CALLS = 4096
const MAX_RESULTS = 128
/** Of a long result, only this many characters at each end are compared, and its number of lines. */
const EDGE = 4000
/** An answer such as "0" or "ok" means something only together with its question. */
const SHORT_ANSWER = 80
const SHORT_FAILURE = 2000
const MIN_WAIT_MS = 1000
/** A call that takes this long spends few tokens however often it repeats, and is most likely waiting for something. */
const SLOW_MS = 60_000

export const BOOKKEEPING = new Set(['get_goal', 'todo_write', 'goal_quiescence_status'])
const SHELLS = new Set(['bash', 'pwsh'])
const EDITORS = new Set(['edit', 'write'])
const WATCHERS = new Set(['job_output', 'job_list', 'list_agents'])
const READERS = new Set([...BOOKKEEPING, ...WATCHERS, 'read', 'read_image', 'grep', 'glob'])

/** A comment, or a simple command with its quotes kept whole. */
const STATEMENT = /#[^\n]*|(?:"(?:[^"\\]|\\[\s\S])*"|'[^']*'|[<>]&|[^;&|\n#]|(?<=\S)#)+/g
const ECHO = /^(?:echo|printf|Write-Output|Write-Host)(?: +-[neE]+)* +([^$`]*)$/
const READS = new RegExp(
  '^(?:sudo +)?(?:awk|cat|cd|cut|date|df|du|echo|false|file|find|grep|head|ls|nl|pgrep|printf|ps|pwd|rg|sed|sleep' +
    '|sort|stat|tail|tree|true|uniq|wc|which|git +(?:diff|log|show|status))(?![\\w-])',
)
const WRITES =
  />(?<![-=2]>)\s*(?!\/dev\/)[\w/.~$"']|\bsed +-[a-zA-Z]*i|\b(?:cp|git apply|mkdir|mv|patch|rm|tee|touch) | -delete\b|\.write/
const SLEEPS = /\b[sS]leep[ (]+[1-9]/
const MAY_WAIT = /\b(?:sleep|wait|watch)\b/i
const RUNNING = /\[status: (?:running|stopping)/
/** The harness's own markers, and the shell's complaints. */
const FAILED = /exit code: -?[1-9]|\[(?:killed by|timed out|status: failed)|sh: (?:-c: )?(?:line )?\d+: /
const NOT_FOUND = /not found|no such file|no (?:matches|files) found/i
const WORD = /[\w.*/-]+/g

/**
 * What differs from one run of a command to the next, whatever happened. Other numbers stay, since "11 failed" after
 * "12 failed" is progress. Some patterns look behind from a later character, which makes the twin's search far quicker.
 */
const NOISE = [
  // Temporary names. Only the first folder is random, and the workspace may lie below it.
  /\/(?:tmp|var\/folders\/\w+\/\w+\/T)\/[\w.-]+/g,
  /tmp[._-]?\w{6,}/g,
  // The ids of jobs, the numbers of pytest's folders, and the line count of a shell that stays open.
  /-(?:(?<=bash-)|(?<=pwsh-)|(?<=pytest-))[0-9a-f]+\b/g,
  /sh: (?:-c: )?line \d+/g,
  // Whatever is labelled as an id, a pid or a seed.
  /d(?:(?<=[^a-z]id)|(?<=^id)|(?<=pid)|(?<=Id)|(?<=seed))["':= ]+[\w-]{0,40}\d[\w-]*/g,
  /ID["':= ]+[\w-]{0,40}\d[\w-]*/g,
  // Addresses, UUIDs and hashes.
  /[0-9a-f](?<!\w\w)(?:x[0-9a-f]{6,}|[0-9a-f]{7}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?!\d*\b)[0-9a-f]{6,}\b)/g,
  // Dates, times of day, Unix times, durations and speeds.
  new RegExp(
    String.raw`\d(?<![\d.:]\d)(?:\d{3}[-/]\d\d[-/]\d\dT?|\d?:\d\d(?::\d\d)?(?:[.,]\d+)?(?![\d:])|(?<=1)[6-9]\d{8,17}(?:\.\d+)?` +
      String.raw`|\d*(?:\.\d+)?(?:[hm] ?[\d.]+){0,2} ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|mins?|minutes?|[kKMG]i?B/s)\b)`,
    'g',
  ),
  /(?:duration|Duration|elapsed|Elapsed|took|Time|time)(?:_ms|Ms)?["':= ]+\d[\d.]*/g,
]

/**
 * Reads a call from its tool's name and its arguments as the model wrote them.
 * @param {string} name
 * @param {string} args
 * @returns {Call}
 */
export function understand(name, args) {
  const effect = READERS.has(name) ? 'reads' : 'acts'
  const given = parsed(args)
  if (!given) return { name, text: `${name} ${args}`, effect, echoes: [], blocks: false }
  // Models reword the `description` of the same command from one call to the next, so it is left out.
  if (SHELLS.has(name) && typeof given.command === 'string')
    return understandCommand(name, given.command, String(given.workdir ?? ''))
  const blocks = name === 'job_output' && given.wait === true
  return { name, text: `${name} ${JSON.stringify(given)}`, effect, echoes: [], blocks }
}

/** The arguments with their keys in order, if they are a JSON object. @param {string} args @returns {any} */
function parsed(args) {
  try {
    const given = JSON.parse(args, (_, part) => {
      if (part?.constructor !== Object) return part
      return Object.fromEntries(Object.entries(part).toSorted(([a], [b]) => (a < b ? -1 : 1)))
    })
    return given?.constructor === Object ? given : undefined
  } catch {
    return undefined
  }
}

/** @param {string} name @param {string} command @param {string} folder @returns {Call} */
function understandCommand(name, command, folder) {
  if (command.length > EDGE || WRITES.test(command))
    return { name, text: `${name} ${folder} ${command}`, effect: 'writes', echoes: [], blocks: false }
  const echoes = []
  const statements = []
  for (const found of command.match(STATEMENT) ?? []) {
    const statement = found.trim()
    // After `||` or before `|`, an echo says something: which way a test went, or what a program is given.
    const echo = command.includes('|') ? null : ECHO.exec(statement)
    if (echo) echoes.push(unquoted(echo[1]))
    else if (statement && !statement.startsWith('#')) statements.push(statement)
  }
  const effect = statements.every(statement => READS.test(statement)) ? 'reads' : 'acts'
  return { name, text: `${name} ${folder} ${statements.join('; ')}`, effect, echoes, blocks: false }
}

/** @param {string} text */
function unquoted(text) {
  return text.replace(/["']|\\n/g, '').trim()
}

/** @param {string} text @returns {string} */
function withoutNoise(text) {
  if (text.length > 4 * EDGE) {
    // Noise varies in length, so each end is cut to size only after it has been cleaned.
    const [start, end] = [withoutNoise(text.slice(0, 2 * EDGE)), withoutNoise(text.slice(-2 * EDGE))]
    let lines = 0
    for (let at = text.indexOf('\n'); at >= 0; at = text.indexOf('\n', at + 1)) lines += 1
    return `${start.slice(0, EDGE)} ${lines} ${end.slice(-EDGE)}`
  }
  return NOISE.reduce((cleaned, pattern) => cleaned.replace(pattern, '#'), text)
}

/** @param {string} text @param {Call} call */
function withoutEchoes(text, { echoes }) {
  if (!echoes.length || text.length > 4 * EDGE) return text
  return text
    .split('\n')
    .filter(line => !echoes.includes(unquoted(line)))
    .join('\n')
}

/** "a.txt not found" and "b.txt not found" are one failure. @param {Call} call @param {string} text */
function withoutWordsOf(call, text) {
  const words = new Set(call.text.slice(0, EDGE).match(WORD))
  return text.replace(WORD, word => (words.has(word) && /\D/.test(word) ? '' : word))
}

/** @param {Call} call @param {Result} result */
function hasFailed(call, { text, isError }) {
  if (isError) return true
  if (!SHELLS.has(call.name) && call.effect !== 'reads') return false
  return FAILED.test(text.slice(-SHORT_FAILURE)) || (text.length <= 4 * SHORT_ANSWER && NOT_FOUND.test(text))
}

/** @param {Call} call @param {boolean} running @param {number} ms */
function hasWaited(call, running, ms) {
  if (ms > SLOW_MS || (call.blocks && running)) return true
  return SHELLS.has(call.name) && (SLEEPS.test(call.text) || (ms >= MIN_WAIT_MS && MAY_WAIT.test(call.text)))
}

/** What one agent has done and seen, and how many of its steps in a row brought nothing new. */
export class Novelty {
  repeats = 0
  #digest
  /** Whether each call has changed anything. @type {Map<string, boolean>} */
  #calls = new Map()
  /** The mark of the call that first brought each result. @type {Map<string, string>} */
  #results = new Map()
  #lastChange = ''
  /** @type {Set<Verdict>} */
  #step = new Set()

  /** @param {(text: string) => string} digest */
  constructor(digest) {
    this.#digest = digest
  }

  /**
   * Takes in a call that has returned after `ms` milliseconds.
   * @param {Call} call
   * @param {Result} result
   * @param {number} ms
   * @returns {Judged}
   */
  judge(call, result, ms) {
    const key = this.#digest(call.text)
    const [known, changed] = [this.#calls.has(key), this.#calls.get(key) ?? false]
    const failed = hasFailed(call, result)
    const changes = call.effect === 'writes' || (call.effect === 'acts' && !failed)
    remember(this.#calls, key, changed || changes, MAX_CALLS)
    const forms = this.#forms(call, result, failed)
    let earlier
    let mark = key
    if (changes && !changed) {
      this.#startFrom(key)
    } else {
      earlier = forms.map(form => this.#results.get(form)).find(Boolean)
      mark = earlier ?? this.#digest(this.#lastChange + forms[0])
    }
    for (const form of forms) remember(this.#results, form, mark, MAX_RESULTS)

    const running = call.name === 'job_output' && RUNNING.test(result.text.slice(-SHORT_FAILURE))
    const waited = hasWaited(call, running, ms)
    /** @type {Verdict} */
    let verdict = 'new'
    if (earlier) verdict = waited ? 'wait' : 'repeat'
    this.#step.add(verdict)
    // A command that may change something, and keeps printing news, could be the work itself.
    let watches = known && (waited || verdict !== 'new')
    if (call.effect === 'reads') watches = known || waited || WATCHERS.has(call.name)
    return { verdict, mark, polls: waited || running, watches }
  }

  /**
   * Takes in a job's or another agent's message. A new one counts as a change, since someone else has worked.
   * @param {string} text
   */
  hear(text) {
    const key = this.#digest(withoutNoise(text))
    if (!this.#calls.has(key)) {
      this.#startFrom(key)
      this.startAgain()
    }
    remember(this.#calls, key, true, MAX_CALLS)
  }

  /** Counts the calls of one model reply as one step. A reply with no call leaves the count as it is. */
  endStep() {
    if (this.#step.has('new') || this.#step.has('wait')) this.repeats = 0
    else if (this.#step.size) this.repeats += 1
    this.#step.clear()
  }

  /** Sets the count to zero, as a new round or a person's message does. */
  startAgain() {
    this.repeats = 0
    this.#step.clear()
  }

  /** After a compaction the model no longer has what it read, so reading it again is news. */
  forgetResults() {
    this.#results.clear()
  }

  /** After a change, any result is worth seeing once more. @param {string} change */
  #startFrom(change) {
    this.#lastChange = change
    this.#results.clear()
  }

  /**
   * The digests under which a result is remembered. It is a repeat if any of them is known.
   * @param {Call} call
   * @param {Result} result
   * @param {boolean} failed
   */
  #forms(call, result, failed) {
    // The same edit made again is no progress, even though the file grows each time.
    if (EDITORS.has(call.name) && !failed) return [this.#digest(call.text)]
    let text = withoutNoise(withoutEchoes(result.text, call)).trim()
    if (text === '(no output)') text = ''
    let forms = [text + (result.media ?? '')]
    // The first line says why an edit was refused, and the rest only quotes it.
    if (EDITORS.has(call.name)) forms.push(withoutWordsOf(call, text.split('\n', 1)[0].slice(0, SHORT_FAILURE)))
    else if (failed && text.length <= SHORT_FAILURE) forms.push(withoutWordsOf(call, text))
    else if (!failed && text && text.length <= SHORT_ANSWER && !BOOKKEEPING.has(call.name))
      forms = [`${call.text} ${forms[0]}`]
    return forms.map(form => this.#digest(form))
  }
}

/**
 * Keeps the `most` entries that were last used.
 * @template Value
 * @param {Map<string, Value>} memory
 * @param {string} key
 * @param {Value} value
 * @param {number} most
 */
function remember(memory, key, value, most) {
  memory.delete(key)
  memory.set(key, value)
  if (memory.size > most) memory.delete(memory.keys().next().value ?? '')
}
