// The person at a root session: their messages are never lost or kept waiting, and they are told what happened.
import { safely } from './faults.mjs'
import { fromPerson } from './harness.mjs'

/** @typedef {import('./harness.mjs').Message} Message */

const MAX_REMEMBERED = 64

export class Person {
  /** The current turn has a message of theirs in it. */
  inTurn = false
  /** When they last typed `/guard`. */
  askedAt = 0
  /** True while the connector runs `/guard` itself, which the harness logs as a person's command. */
  telling = false
  /** Their messages that have reached a step. Each may begin a new stretch of work. */
  messages = 0
  /** A message that is put back is announced again. @type {string[]} */
  #seen = []
  /** It also reaches a step again. @type {string[]} */
  #counted = []
  #rowDue = false

  /** @param {import('./harness.mjs').Context} ctx @param {import('./harness.mjs').Agent} agent */
  constructor(ctx, agent) {
    this.ctx = ctx
    this.agents = ctx.agents // the context refuses once the plugin is unloaded, and a message may still be on its way
    this.agent = agent
  }

  /** @param {Message} message */
  isNew(message) {
    if (!fromPerson(message) || this.#seen.includes(message.id)) return false
    this.#seen = [...this.#seen.slice(1 - MAX_REMEMBERED), message.id]
    return true
  }

  /** @param {Message[]} messages Those of a step. @returns {boolean} Whether any of theirs is new. */
  count(messages) {
    const fresh = messages.filter(message => fromPerson(message) && !this.#counted.includes(message.id))
    this.#counted = [...this.#counted, ...fresh.map(message => message.id)].slice(-MAX_REMEMBERED)
    this.messages += fresh.length
    return fresh.length > 0
  }

  /** A message of theirs is in the inbox. */
  get waiting() {
    const { nextTurn, nextStep } = this.agent.inbox
    return nextTurn.some(fromPerson) || nextStep.some(fromPerson)
  }

  /** That message was refused, and nothing is going to send it. */
  get stranded() {
    return this.agent.status === 'idle' && this.waiting
  }

  /** The harness discards the messages of a refused step. @param {Message[]} messages */
  putBack(messages) {
    const { inbox } = this.agent
    const queued = new Set([...inbox.nextStep, ...inbox.nextTurn].map(message => message.id))
    for (const message of messages.toReversed()) if (!queued.has(message.id)) inbox.prepend('next-step', message)
  }

  /**
   * After a refused step the agent goes idle, even with their message in its inbox. This sends it again.
   * @param {{ matters?: (message: Message) => boolean, after?: () => void }} [options]
   *   `after` runs once the turn has begun.
   */
  rewake({ matters = fromPerson, after } = {}) {
    const { agent } = this
    safely("hand on a person's message", async () => {
      await agent.whenIdle()
      if (this.agents.get(agent.id) !== agent) return
      const queued = agent.inbox.nextTurn.findLast(matters)
      const message = queued ?? agent.inbox.nextStep.findLast(matters)
      if (message && agent.status === 'idle') {
        agent.inbox.remove(message.id)
        agent[queued ? 'followup' : 'steer'](message)
      }
      after?.()
    })()
  }

  /**
   * A pause has no field for a reason, but a command's output is a row in the chat and costs no model call.
   * The web UI folds away a row that is written inside a turn, so this waits for the turn's end.
   * @param {{ atOnce?: boolean }} [options] `atOnce` is for a turn that is being held, and so will not end.
   */
  tell({ atOnce = false } = {}) {
    const { agent } = this
    if (atOnce || agent.status === 'idle') return this.#writeRow()
    if (this.#rowDue) return
    this.#rowDue = true
    safely('wait to show /guard', async () => {
      await agent.whenIdle()
      this.#rowDue = false
      if (this.agents.get(agent.id) !== agent) return
      // By now the stop may have been lifted.
      if (this.ctx.get('goals')?.get(agent)?.activation !== 'armed') this.#writeRow()
    })()
  }

  #writeRow() {
    this.telling = true
    safely('show /guard', () =>
      this.ctx.get('commands')?.execute(this.agent, '/guard', [], new AbortController().signal),
    )()
    this.telling = false
  }
}
