// `maxRepeatedSteps`: warns an agent whose steps bring nothing new, and then stops it. One that polls is slowed down.
// This never asks the guard, which learns of a stop from the count in the next report. What is being repeated never
// leaves the host.
import { randomUUID } from 'node:crypto'
import path from 'node:path'
import { warn } from './faults.mjs'
import { plural } from './figures.mjs'
import { fromPerson, isNews, notice, opensRound, resultOf, textOf } from './harness.mjs'
import { understand } from './novelty.mjs'
import { RoundLog } from './round.mjs'
import { lookAt } from './workspace.mjs'

/**
 * @typedef {import('./harness.mjs').Agent} Agent
 * @typedef {import('./harness.mjs').Message} Message
 * @typedef {{ warning?: Message, waitMs?: number, stop?: { code: 'repeating', message: string } }} Verdict
 */

/** The warning leaves the model this many steps in which to change course. */
const CHANCES = 2
const MAX_QUOTED = 3
const MAX_QUOTE_LENGTH = 120
/** After this many polls that see nothing new, they get the gaps that guard/rules/polling.py gives to rounds. */
const FREE_POLLS = 6
const FIRST_GAP_MS = 5000
const LONGEST_GAP_MS = 300_000
/** A file's time can lag the clock by a tick of the kernel. */
const CLOCK_TICK_MS = 20
const COPY_REFUSED = {
  kind: 'deny',
  reason: 'goalguard did not run this call: your reply asks for the same one again and again. Read its result, then go on.',
  // The harness logs this with the result, and replay/logs/steps.py knows a refused copy by its code.
  info: { name: 'GoalguardRefusal', code: 'GOALGUARD_COPY' },
}

/** What is kept for one agent, beside its log. */
class Watch {
  warned = false
  /** The latest calls that brought nothing new. @type {string[]} */
  repeated = []
  /** The calls that the current reply has asked for. @type {Set<string>} */
  asked = new Set()
  /** Calls let through since the last news, although their reply had already asked for the same. */
  copies = 0
  /** When the current step made its first call. */
  began = 0
  hasLooked = false
  /** Where it has moved to, if it has left the folder that it began in. @type {string | undefined} */
  folder

  /** @param {RoundLog} log */
  constructor(log) {
    this.log = log
  }

  get quoted() {
    return this.repeated.map(text => `\n- ${text}`).join('')
  }
}

export class Loops {
  /** @type {Map<string, Watch>} */
  #watches = new Map()
  /** The root agent's latest call that brought nothing new, for the chip. */
  lastRepeated = ''
  #session

  /** @param {import('./session.mjs').Session} session */
  constructor(session) {
    this.#session = session
    this.#watches.set(session.agent.id, new Watch(session.round))
  }

  /** The counts for a report. */
  read() {
    const [repeatedSteps, ...children] = [...this.#watches.values()].map(watch => watch.log.novelty.repeats)
    return { repeatedSteps, childRepeatedSteps: Math.max(0, ...children) }
  }

  /** @param {string} childId */
  forget(childId) {
    if (childId !== this.#session.agent.id) this.#watches.delete(childId)
  }

  /** An event in the log of any of the session's agents. @param {string} id @param {any} event */
  follow(id, { type, time, data }) {
    const watch = this.#watchOf(id)
    if (type === 'tool/call') {
      watch.began ||= time
      watch.log.called(data.callId, data.name, data.arguments, time)
    } else if (type === 'tool/ptc-dispatch-start') {
      watch.log.called(data.subCallId, data.name, JSON.stringify(data.arguments), time)
    } else if (type === 'tool/result') {
      this.#returned(watch, resultOf(data), time)
    } else if (type === 'tool/ptc-dispatch') {
      this.#returned(watch, { ...data, callId: data.subCallId }, time)
    } else if (type === 'compaction/summary' || type === 'compaction/prune') {
      watch.log.novelty.compacted()
    } else if (type === 'working-directory/change') {
      watch.folder = data.cwd
    }
  }

  /**
   * Counts the agent's last step, and judges its next. The count waits until now, so that no report carries a repeat
   * that the files or a message would have cleared.
   * @param {{ agent: Agent, messages: Message[] }} step
   * @returns {Promise<Verdict>}
   */
  async check({ agent, messages }) {
    const watch = this.#watchOf(agent.id)
    const { novelty } = watch.log
    const limit = this.#limit
    // For a child, a person's message is a new task from its parent.
    const isAsked = messages.some(message => fromPerson(message) || message.source.kind === 'schedule')
    // This is done with no limit on steps too, since the limit on rounds and a dry run go by the same evidence.
    if (novelty.dependsOnFiles && !isAsked) await this.#look(agent, watch)
    const polled = novelty.endStep()
    const spentMs = Date.now() - watch.began
    watch.began = 0
    watch.asked.clear()
    if (isAsked) novelty.asked()
    for (const message of messages.filter(isNews)) novelty.hear(textOf(message.content))

    const { repeats, polls } = novelty
    if (!repeats) Object.assign(watch, { warned: false, repeated: [] })
    if (!limit || messages.some(opensRound)) return {}
    if (repeats >= limit) return { stop: { code: 'repeating', message: this.#whyStopped(agent, watch, limit) } }
    if (repeats && repeats >= limit - CHANCES && !watch.warned) {
      watch.warned = true
      return { warning: notice(agent, warning(watch, limit)) }
    }
    const waitMs = Math.min(FIRST_GAP_MS * 2 ** (polls - FREE_POLLS), LONGEST_GAP_MS) - spentMs
    // A message that came during the look at the files must not wait.
    return polled && polls >= FREE_POLLS && waitMs > 0 && !agent.inbox.nextStep.length ? { waitMs } : {}
  }

  /** A stopped child may be given another task. The root's count stays until it hears news. @param {Agent} agent */
  stopped(agent) {
    if (agent !== this.#session.agent) this.#watchOf(agent.id).log.novelty.startAgain()
  }

  /**
   * One reply can hold hundreds of copies of a call, and no step comes between them. Those in a script cost no tokens.
   * @param {{ agent: Agent, callId: string, name: string, arguments: unknown, parent?: unknown }} exec
   * @returns {typeof COPY_REFUSED | undefined}
   */
  admitCall({ agent, callId, name, arguments: given, parent }) {
    const limit = this.#limit
    if (!limit || parent !== undefined) return undefined
    const watch = this.#watchOf(agent.id)
    const { text } = understand(name, JSON.stringify(given))
    const isCopy = watch.asked.has(text)
    watch.asked.add(text)
    if (!isCopy || ++watch.copies <= limit) return undefined
    watch.log.dropped(callId)
    return COPY_REFUSED
  }

  get #limit() {
    return this.#session.gates.keeper.allowance.repeatedSteps
  }

  /** @param {string} id */
  #watchOf(id) {
    const watch = this.#watches.get(id) ?? new Watch(new RoundLog(text => this.#session.home.hash(text)))
    this.#watches.set(id, watch)
    return watch
  }

  /** @param {Agent} agent @param {Watch} watch */
  async #look(agent, watch) {
    const { cwd = process.cwd() } = agent.session.header
    const hasLeft = watch.folder && !(watch.folder + path.sep).startsWith(cwd + path.sep)
    const folder = hasLeft ? String(watch.folder) : cwd
    const files = await lookAt(folder, path.dirname(this.#session.home.directory))
    if (!files) warn(`${folder} is too large or slow to look through, so a command that repeats there is not stopped.`)
    // The first look has no earlier one to compare with, so it goes by the files' times.
    const touched = !files || watch.hasLooked || files.changedAt >= watch.began - CLOCK_TICK_MS
    watch.hasLooked = true
    if (watch.log.sawFiles(files?.state ?? randomUUID(), touched)) watch.copies = 0
  }

  /** @param {Watch} watch @param {any} result @param {number} time */
  #returned(watch, { callId, content, isError, parentCallId }, time) {
    const others = content.filter((/** @type {any} */ block) => block.type !== 'text')
    const result = { text: textOf(content), isError, media: others.length ? JSON.stringify(others) : '' }
    const judged = watch.log.returned(callId, result, time, parentCallId)
    if (!judged) return
    if (judged.works) for (const { log } of this.#watches.values()) log.novelty.messages = 0
    if (judged.isNew) watch.copies = 0
    if (judged.isNew && judged.call.name !== 'send_message') return
    const quote = judged.call.text.slice(0, MAX_QUOTE_LENGTH).replace(/\s+/g, ' ').toWellFormed()
    if (watch.log === this.#session.round) this.lastRepeated = quote
    watch.repeated = [...watch.repeated.filter(other => other !== quote), quote].slice(-MAX_QUOTED)
  }

  /** For the person, or for a child's parent. @param {Agent} agent @param {Watch} watch @param {number} limit */
  #whyStopped(agent, watch, limit) {
    const why = `${plural(watch.log.novelty.repeats, 'step')} in a row brought nothing new`
    if (agent === this.#session.agent) return `goalguard: ${why}, and maxRepeatedSteps is ${limit}.`
    return (
      `goalguard: subagent ${agent.id} was stopped, because ${why}. It was repeating:${watch.quoted}\n` +
      'Its task is not done. Do it another way, or go on without it.'
    )
  }
}

/** @param {Watch} watch @param {number} limit */
function warning(watch, limit) {
  const { repeats } = watch.log.novelty
  return (
    `goalguard: your last ${plural(repeats, 'step')} brought nothing new. You are repeating:${watch.quoted}\n` +
    `After ${limit - repeats} more like that you will be stopped. Try something else, or say what is in your ` +
    'way. If you are waiting for something, sleep between checks, or call job_output with wait.'
  )
}
