// `maxRepeatedSteps`: warns an agent whose steps bring nothing new, and then stops it. This never asks the guard,
// which learns of the stop from the count in the next report. What is being repeated is told to the model alone.
import { fromPerson, isNews, notice, parentOf, resultOf, textOf } from './harness.mjs'
import { understand } from './novelty.mjs'
import { RoundLog } from './round.mjs'

/**
 * @typedef {import('./harness.mjs').Agent} Agent
 * @typedef {import('./harness.mjs').Message} Message
 * @typedef {import('./protocol.mjs').Decision} Decision
 */

/** The warning leaves the model this many steps in which to change course. */
const CHANCES = 2
const MAX_QUOTED = 3
const MAX_QUOTE_LENGTH = 120
/** replay/logs/steps.py knows a refused copy by these words. */
const COPY_REFUSED = 'goalguard did not run this call'

/** What is kept for one agent, beside its log. */
class Watch {
  warned = false
  /** The latest calls that brought nothing new. @type {string[]} */
  repeated = []
  /** How often the current reply has asked for each call. @type {Map<string, number>} */
  asked = new Map()
  /** Calls let through since the last news, although their reply had already asked for the same. */
  copies = 0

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
    const { log } = watch
    if (type === 'tool/call') {
      log.called(data.callId, data.name, data.arguments, time)
    } else if (type === 'tool/result') {
      this.#returned(watch, data, time)
    } else if (type === 'step/end') {
      log.novelty.endStep()
      watch.asked.clear()
    } else if (type === 'user/message' && isNews(data)) {
      log.novelty.hear(textOf(data.content))
    } else if (type === 'compaction/summary') {
      log.novelty.forgetResults()
    }
  }

  /**
   * Judges an agent's next step. It may give the step a warning, or a refusal.
   * @param {import('./step.mjs').Step} step
   * @returns {boolean} Whether the agent is stopped.
   */
  stops(step) {
    const watch = this.#watchOf(step.agent.id)
    const { novelty } = watch.log
    // For a child, this is a new task from its parent.
    if (step.messages.some(fromPerson)) {
      novelty.startAgain()
      novelty.forgetResults()
    }
    if (!novelty.repeats) Object.assign(watch, { warned: false, repeated: [] })
    const limit = this.#limit
    if (!limit || !novelty.repeats || step.round) return false
    if (novelty.repeats >= limit) {
      if (step.root) this.#stopRoot(step, limit)
      else this.#stopChild(step, watch)
      return true
    }
    if (novelty.repeats >= limit - CHANCES && !watch.warned) {
      watch.warned = true
      step.warning = notice(step.agent, warning(watch, limit))
    }
    return false
  }

  /**
   * One reply can hold hundreds of copies of a call, and no step comes between them.
   * @param {{ agent: Agent, name: string, arguments: unknown, parent?: unknown }} exec
   * @returns {string | undefined} Why this call must not run.
   */
  admitCall({ agent, name, arguments: given, parent }) {
    const limit = this.#limit
    if (!limit || parent !== undefined) return
    const watch = this.#watchOf(agent.id)
    const { text } = understand(name, JSON.stringify(given))
    const times = (watch.asked.get(text) ?? 0) + 1
    watch.asked.set(text, times)
    if (times === 1) return
    watch.copies += 1
    if (watch.copies > limit)
      return `${COPY_REFUSED}: your reply asks for the same one again and again. Read its result, then go on.`
  }

  get #limit() {
    return this.#session.channel.allowance.repeatedSteps
  }

  /** @param {string} id */
  #watchOf(id) {
    const watch = this.#watches.get(id) ?? new Watch(new RoundLog(text => this.#session.home.hash(text)))
    this.#watches.set(id, watch)
    return watch
  }

  /** @param {Watch} watch @param {any} data @param {number} time */
  #returned(watch, data, time) {
    const { callId, content, isError } = resultOf(data)
    const text = textOf(content)
    if (isError && text.includes(COPY_REFUSED)) return watch.log.dropped(callId)
    const others = content.filter((/** @type {any} */ block) => block.type !== 'text')
    const outcome = watch.log.returned(callId, { text, isError, media: others.length ? JSON.stringify(others) : '' }, time)
    if (outcome?.verdict === 'new') watch.copies = 0
    if (outcome?.verdict !== 'repeat') return
    const { text: asked, echoes } = outcome.call
    const whole = echoes.length ? `${asked} echo ${echoes[0]}` : asked
    const quote = whole.slice(0, MAX_QUOTE_LENGTH).replace(/\s+/g, ' ').toWellFormed()
    watch.repeated = [...watch.repeated.filter(other => other !== quote), quote].slice(-MAX_QUOTED)
  }

  /** @param {import('./step.mjs').Step} step @param {number} limit */
  #stopRoot(step, limit) {
    const { channel, decisions, goal, round } = this.#session
    const view = goal.current()
    // A goal that is finished, or that a person paused, is not what this turn was working on.
    const blocks = view?.phase === 'active' || (view?.phase === 'paused' && goal.held !== undefined)
    const next = blocks ? 'then /goal resume' : 'in your next message'
    /** @type {Decision} */
    const decision = {
      action: 'block',
      code: 'repeating',
      message:
        `goalguard: ${steps(round.novelty.repeats)} in a row brought nothing new, and maxRepeatedSteps is ${limit}. ` +
        `Tell the agent what to do differently, ${next}.`,
    }
    channel.report()
    if (blocks) decisions.apply(decision)
    step.refusal = decision
  }

  /** @param {import('./step.mjs').Step} step @param {Watch} watch */
  #stopChild(step, watch) {
    const { channel, ctx } = this.#session
    const message =
      `goalguard: subagent ${step.agent.id} was stopped, because ${steps(watch.log.novelty.repeats)} in a row brought ` +
      `nothing new. It was repeating:${watch.quoted}\nIts task is not done. Do it another way, or go on without it.`
    channel.report()
    watch.log.novelty.startAgain()
    channel.report()
    // The harness's own notice says only that the child was aborted, and wakes the parent, which then reads both.
    const parent = ctx.agents.get(parentOf(step.agent))
    parent?.inject(notice(parent, message))
    step.cause = 'repeating'
  }
}

/** @param {Watch} watch @param {number} limit */
function warning(watch, limit) {
  const { repeats } = watch.log.novelty
  return (
    `goalguard: your last ${steps(repeats)} brought nothing new. You are repeating:${watch.quoted}\n` +
    `After ${limit - repeats} more like that you will be stopped. Try something else, or say what is in your ` +
    'way. If you are waiting for something, sleep between checks, or call job_output with wait.'
  )
}

/** @param {number} count */
function steps(count) {
  return count === 1 ? '1 step' : `${count} steps`
}
