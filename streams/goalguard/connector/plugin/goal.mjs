// The root session's goal: who changed it last, and whether its pause or block is goalguard's to lift.
import { now } from './clock.mjs'
import { CODE, DEFERRALS, ID } from './protocol.mjs'

/**
 * @typedef {import('./protocol.mjs').Goal} Goal
 * @typedef {import('./protocol.mjs').Resumed} Resumed
 * @typedef {{ code: string, message: string, detail?: string, since: number, waitMs?: number }} Hold
 */

const DRIVER_CODES = ['round-limit', 'prompt-rejected', 'queue-failed']

export class GoalWatch {
  /** Our own pause or block, while nobody else has touched the goal. @type {Hold | undefined} */
  held
  /** Goal tool calls that are under way. @type {Set<unknown>} */
  toolCalls = new Set()
  /** Messages, commands and goal changes by a person. */
  acts = 0
  /** True while the connector is changing the goal; the harness announces changes synchronously. */
  writing = false
  /** The revision at which a person last asked for a stop. @type {number | undefined} */
  #stoppedAt
  /**
   * @type {{ id?: string, baseTokens: number, byModel: boolean, personRound: number | null, resumed: Resumed | null }}
   */
  #seen = { baseTokens: 0, byModel: false, personRound: null, resumed: null }
  /** The code of the block or pause that a resume would end. @type {string | null} */
  #stop = null

  /**
   * @param {import('./harness.mjs').Context} ctx
   * @param {import('./harness.mjs').Agent} agent
   * @param {import('./home.mjs').Home} home
   */
  constructor(ctx, agent, home) {
    // The context refuses once the plugin is unloaded, and a hold may outlast that.
    this.agents = ctx.agents
    this.goals = ctx.get('goals')
    this.ctx = ctx
    this.agent = agent
    this.home = home
    this.view = undefined
    this.#seen.id = this.current()?.id
    this.#stop = this.read()?.code ?? null
  }

  /** The harness's view, or the last one if it has none to give. @returns {any} */
  current() {
    try {
      this.goals ??= this.ctx.get('goals')
      this.view = this.goals?.get(this.agent)
    } catch {
      // The agent is gone or the harness is shutting down, and the last report must still go out.
    }
    return this.view
  }

  /** @returns {Goal | null} */
  read() {
    const view = this.current()
    if (!view) return null
    return {
      ...this.#seen,
      id: this.home.fit(view.id, ID),
      revision: view.revision,
      phase: view.phase,
      armed: view.activation === 'armed',
      rounds: view.roundsStarted,
      code: view.blockedReason ? this.home.fit(view.blockedReason.code, CODE) : null,
      held: this.held?.code ?? null,
      takenOver: view.phase === 'paused' && view.revision === this.#stoppedAt,
    }
  }

  /** The meter's total has fallen by this much. @param {number} tokens */
  rebase(tokens) {
    this.#seen.baseTokens = Math.max(this.#seen.baseTokens - tokens, 0)
  }

  /** A person asked for a stop. If the goal was stopped already, it is no longer ours to resume. */
  handOver() {
    this.#stoppedAt = this.current()?.revision
    this.held = undefined
  }

  personActed() {
    this.acts += 1
    this.#seen.personRound = this.current()?.roundsStarted ?? 0
  }

  /**
   * Takes in a change that somebody else made. The harness does not say who, so that is inferred.
   * @param {string} operation
   * @param {number} total The meter's.
   * @returns {'person' | 'model' | 'driver'}
   */
  changed(operation, total) {
    const view = this.current()
    const byModel = this.toolCalls.size > 0 && this.agents.currentInitiator() === this.agent
    const byDriver = operation === 'block' && DRIVER_CODES.includes(view.blockedReason.code)
    const by = byModel ? 'model' : byDriver ? 'driver' : 'person'
    if (view?.id !== this.#seen.id) {
      this.#stoppedAt = undefined
      this.#seen = { id: view?.id, baseTokens: total, byModel, personRound: this.acts ? 0 : null, resumed: null }
    }
    if (by === 'person') this.personActed()
    if (operation === 'resume' && by !== 'driver') this.#resumed(by)
    if (operation !== 'edit') this.#stop = this.read()?.code ?? null
    if (operation !== 'edit' || !DEFERRALS.includes(this.held?.code ?? '')) this.held = undefined
    return by
  }

  /** Pauses or blocks the goal. @param {import('./protocol.mjs').Decision} decision */
  stop({ action, code, message, detail, figures }) {
    const { phase } = this.current()
    if (action === 'block' || phase !== 'paused') {
      // The harness stops only an active goal. No round can start between the two changes.
      if (phase === 'paused' || phase === 'blocked') this.#write('resume')
      this.#write(action, action === 'block' ? { code, message } : undefined)
    }
    this.held = { code, message, detail, since: now(), waitMs: /** @type {number | undefined} */ (figures?.waitMs) }
    this.#stop = code
  }

  /** @param {Resumed['by']} by */
  resume(by) {
    this.#write('resume')
    this.#resumed(by)
    this.held = undefined
    this.#stop = null
  }

  /** Stops the driver without a change to the goal. */
  disarm() {
    this.goals.disarm(this.agent)
  }

  /** Undoes `disarm`. It ends no stop, so it is not reported as a resume. */
  rearm() {
    this.#write('resume')
  }

  /** @param {Resumed['by']} by */
  #resumed(by) {
    const { revision, roundsStarted } = this.current()
    this.#seen.resumed = { by, revision, round: roundsStarted, code: this.#stop }
  }

  /**
   * As the agent itself, or else a pause would abort the running turn.
   * @param {string} operation
   * @param {object} [reason]
   */
  #write(operation, reason) {
    const { id, revision } = this.current()
    this.writing = true
    try {
      this.agents.withInitiator(this.agent, () => this.goals[operation](this.agent, { id, revision }, reason))
    } finally {
      this.writing = false
    }
  }
}
