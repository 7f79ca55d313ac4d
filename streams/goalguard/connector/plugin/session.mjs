// A root session with all its subagents. It shows the step in `gates.mjs` what the harness is doing, and carries out
// the step's effects. It decides nothing itself.
import { now, sleptMs } from './clock.mjs'
import { answersInLastHour } from './draws.mjs'
import { FailureWatch } from './failure.mjs'
import { safely, warn } from './faults.mjs'
import { Gates, failSafe } from './gates.mjs'
import { GoalWatch } from './goal.mjs'
import { isHeadless, notice, waitsForChildren } from './harness.mjs'
import { Loops } from './loops.mjs'
import { Meter } from './meter.mjs'
import { Person } from './person.mjs'
import { CODE, DEFERRALS, ID, MAX_WORK } from './protocol.mjs'
import { repoOf } from './repo.mjs'
import { RoundLog } from './round.mjs'
import { Runs } from './runs.mjs'
import { PROMPT_MS, firstLine, status } from './status.mjs'
import { Work } from './work.mjs'

/**
 * @typedef {import('./protocol.mjs').Decision} Decision
 * @typedef {import('./gates.mjs').Request} Request
 * @typedef {import('./gates.mjs').Outcome} Outcome
 * @typedef {{ link: import('./link.mjs').Link, home: import('./home.mjs').Home, memory: import('./memory.mjs').Memory,
 *   contactMs: number, faultChanged: () => void }} Line
 */

const LONGEST_TIMER_MS = 3_600_000

export class Session {
  meter = new Meter()
  runs = new Runs()
  ended = false
  /** The connector's own failure. Until a person clears it, `failSafe` decides. @type {import('./checks.mjs').Failure & { detail: string } | undefined} */
  fault
  /** Agents whose step is admitted, and has not yet sent its call. @type {Set<string>} */
  admitted = new Set()
  /** The requests that hold the harness. @type {Map<number, { request: Request, resolve: (outcome: Outcome) => void }>} */
  #holds = new Map()
  #requests = 0
  /** @type {import('./gates.mjs').Effect[]} */
  #effects = []
  /** Called after each step. @type {Set<() => void>} */
  #watchers = new Set()
  #isTouched = false
  /** @type {NodeJS.Timeout | undefined} */
  #timer
  #saveCounts

  /** @param {import('./harness.mjs').Context} ctx @param {import('./harness.mjs').Agent} agent @param {Line} line */
  constructor(ctx, agent, line) {
    this.ctx = ctx
    this.agent = agent
    this.line = line
    this.home = line.home
    this.repo = repoOf(line.home, agent.session.header.cwd ?? process.cwd())
    this.goal = new GoalWatch(ctx, agent, line.home)
    this.work = new Work(ctx, agent)
    this.round = new RoundLog(text => line.home.hash(text))
    /** @type {Loops} */
    this.loops = new Loops(this)
    /** @type {FailureWatch} */
    this.failure = new FailureWatch(this)
    this.person = new Person(ctx, agent)
    /** Under which its files outlive this process. */
    this.name = `${agent.id}/${agent.session.header.createdAt}`
    const { counts, save } = line.memory.countsOf(this.name)
    this.#saveCounts = save
    this.gates = new Gates({
      briefing: line.memory.briefing,
      counts,
      contactMs: line.contactMs,
      headless: isHeadless(ctx),
    })
    this.channel = this.gates.channel
  }

  /** @returns {boolean} */
  get busy() {
    const goal = this.goal.current()
    const running = [this.agent, ...this.work.descendants].some(agent => agent.status === 'running')
    return !this.ended && (running || (goal?.phase === 'active' && goal.activation === 'armed'))
  }

  // Inputs

  /** Runs one step, and its effects. @param {import('./gates.mjs').Input} input */
  feed(input) {
    this.guard('decide', () => {
      // An effect can cause an input, and those of the earlier step come first.
      this.#runEffects()
      this.#effects.push(...this.gates.step(input, this.#see()))
      this.#runEffects()
      for (const watcher of this.#watchers) watcher()
    })
  }

  /** Reports now, if anything has changed. */
  report() {
    this.feed({ type: 'changed' })
  }

  /** Asks the guard where the session stands. */
  heartbeat() {
    this.feed({ type: 'heartbeat' })
  }

  /** Something may have changed. The step looks once the harness has finished what it is doing. */
  touch() {
    if (this.#isTouched) return
    this.#isTouched = true
    setImmediate(() => {
      this.#isTouched = false
      this.feed({ type: 'settled' })
    })
  }

  /**
   * Holds the harness until the step has a verdict.
   * @param {Pick<Request, 'kind' | 'agent'> & Partial<Request>} asked
   * @param {AbortSignal} signal
   * @returns {Promise<Outcome>}
   */
  ask(asked, signal) {
    const request = { key: asked.agent, ...asked, root: asked.agent === this.agent.id, id: ++this.#requests }
    if (this.fault) return Promise.resolve(this.#failSafe(request))
    const abort = () => this.feed({ type: 'aborted', id: request.id })
    return new Promise(resolve => {
      this.#holds.set(request.id, { request, resolve })
      this.feed({ type: 'request', request })
      if (!this.#holds.has(request.id)) return
      signal.addEventListener('abort', abort)
      if (signal.aborted) abort()
    }).finally(() => signal.removeEventListener('abort', abort))
  }

  /** Asks the guard for the latest figures, and resolves when they are in, or after a moment. */
  refresh() {
    const { channel } = this
    this.heartbeat()
    return new Promise(resolve => {
      const end = () => {
        this.#watchers.delete(watcher)
        resolve(undefined)
      }
      // An idle session's budget figures come in a second answer, from the ledger.
      const hasBudgets = () =>
        channel.keeper.allowance.share === null || this.busy || channel.answer?.cause.startsWith('lease')
      const watcher = () => !channel.unanswered && hasBudgets() && end()
      this.#watchers.add(watcher)
      setTimeout(end, this.line.link.welcome ? PROMPT_MS : 0)
    })
  }

  /** @param {string} operation */
  goalChanged(operation) {
    if (this.goal.writing) return
    const by = this.goal.changed(operation, this.meter.total)
    if (operation === 'create' || operation === 'clear') {
      this.round.forget()
      this.runs.clear()
      this.channel.standing = undefined
    }
    if (operation === 'resume' || operation === 'create') this.round.novelty.startAgain()
    if (operation === 'resume' && by === 'person') this.work.waive()
    this.report()
    this.touch()
  }

  /** A person asked to stop the goal. If we had already stopped it, it is no longer ours to resume. */
  handOver() {
    const { held } = this.goal
    this.goal.handOver()
    this.report()
    // After the harness's own reply, which says only that the goal cannot be paused.
    if (held) setImmediate(() => this.person.tell())
  }

  /** The session was closed, or the connector is being unloaded and must leave no goal waiting for it. */
  end() {
    if (this.ctx.agents.get(this.agent.id) === this.agent && DEFERRALS.includes(this.goal.held?.code ?? ''))
      this.#writeGoal({ action: 'resume', code: 'unloaded', message: '' })
    this.ended = true
    this.report()
  }

  // Faults

  /**
   * Runs something without which the session cannot be guarded. If it throws, the session fails safe.
   * @template T
   * @param {string} what Completes "could not ...".
   * @param {() => T} action
   * @returns {T | undefined}
   */
  guard(what, action) {
    try {
      return action()
    } catch (error) {
      this.fail(what, error)
      return undefined
    }
  }

  /** @param {string} what @param {any} error Its message may quote anything, so it stays out of the session's log. */
  fail(what, error) {
    if (this.fault) return
    const message =
      `goalguard's connector could not ${what}, so it cannot guard this session. Unattended work is stopped, and ` +
      'no tool runs. /guard continue tries again.'
    this.fault = { code: `could-not-${what.replace(/\W+/g, '-')}`, message, detail: `${error?.message ?? error}` }
    for (const { request } of this.#holds.values()) {
      this.#release(request.id, this.#failSafe(request))
      this.feed({ type: 'aborted', id: request.id })
    }
    safely('tell of a fault', () => this.#tell(false))()
    this.line.faultChanged()
  }

  /** @param {Request} request @returns {Outcome} */
  #failSafe(request) {
    const { memory } = this.line
    const answers = safely('count its answers', () => answersInLastHour(memory.draws(), memory.timeOfDay))() ?? 0
    const verdict = failSafe(request, { personInTurn: this.person.inTurn && !this.gates.headless, answers })
    if (verdict === 'answer') memory.draw([{ at: memory.timeOfDay, answer: true }])
    return { verdict, refusal: { action: 'block', code: `${this.fault?.code}`, message: `${this.fault?.message}` } }
  }

  // What the step is shown

  /** @returns {import('./channel.mjs').Seen} */
  #see() {
    const { link, memory } = this.line
    const view = this.goal.current()
    return {
      now: now(),
      clock: this.meter.clock,
      timeOfDay: memory.timeOfDay,
      level: this.#level(),
      link: { ...link.contact, downSince: link.downSince, unreachable: link.unreachable, pulsedAt: link.pulsedAt },
      personInTurn: this.person.inTurn && this.agent.status === 'running',
      personWaiting: this.person.waiting,
      atRoundCap: view?.roundsStarted >= view?.maxGoalRounds,
      unreadRuns: this.runs.pending().length,
      goalStop: this.goal.held ?? view?.blockedReason,
      draws: () => memory.draws(),
    }
  }

  #level() {
    const { meter, home, agent } = this
    const fit = (/** @type {string[]} */ ids) => ids.slice(0, MAX_WORK).map(id => home.fit(id, ID))
    const { jobs, children, waived } = this.work.read()
    const goal = this.goal.read()
    const betweenRounds = goal?.armed === true && agent.status === 'idle'
    return {
      session: home.fit(agent.id, ID),
      createdAt: agent.session.header.createdAt,
      repo: this.repo,
      meter: meter.id,
      slept: sleptMs() - meter.sleptBefore,
      goal,
      usage: meter.usage,
      calls: meter.calls,
      lastCall: meter.lastCall,
      lastInput: meter.lastInput,
      busy: this.busy,
      waitsForChildren: betweenRounds && children.length > 0 && waitsForChildren(this.ctx),
      jobs: fit(jobs),
      children: fit(children),
      waived: fit(waived),
      runs: this.runs.read(this.channel.seq + 1),
      ...this.loops.read(),
      failure: this.failure.read(),
      acts: this.goal.acts,
      messages: this.person.messages,
      ended: this.ended,
    }
  }

  // Effects

  #runEffects() {
    for (let effect = this.#effects.shift(); effect; effect = this.#effects.shift()) this.#run(effect)
  }

  /** @param {import('./gates.mjs').Effect} effect */
  #run(effect) {
    switch (effect.type) {
      case 'send':
        return this.line.link.post(effect.report, effect.news, this.meter.paid)
      case 'save':
        return this.#saveCounts(effect.counts)
      case 'draw':
        return this.line.memory.draw(effect.draws)
      case 'release':
        return this.#release(effect.id, effect)
      case 'tell':
        return this.#tell(effect.atOnce)
      case 'heard': {
        const { seq, allowance, standing } = effect.answer
        return this.runs.confirm(seq, allowance.goal === this.goal.read()?.id ? standing?.runs : undefined)
      }
      case 'write-goal': {
        const error = this.#writeGoal(effect.decision)
        this.feed({ type: 'goal-written', decision: effect.decision, error })
        return error || safely('flush the session', () => this.ctx.sessions.flush(this.agent.session))()
      }
      case 'wake':
        clearTimeout(this.#timer)
        // A hold is the harness's own work, so its timer keeps the process alive, even with no deadline.
        if (this.#holds.size)
          this.#timer = setTimeout(() => this.report(), Math.min(effect.at - now(), LONGEST_TIMER_MS))
    }
  }

  /** @param {number} id @param {Outcome} outcome */
  #release(id, outcome) {
    this.#holds.get(id)?.resolve(outcome)
    this.#holds.delete(id)
  }

  /** Some profiles show no rows, so a stop goes to standard error too. @param {boolean} atOnce */
  #tell(atOnce) {
    const [shown] = status(this)
    if (shown.state !== 'waiting' || shown.code === 'budget-wait')
      warn([firstLine(shown), shown.detail].filter(Boolean).join(' '))
    this.person.tell({ atOnce })
  }

  /** @param {Decision} decision @returns {string | null} Why it could not be written. */
  #writeGoal(decision) {
    const { agent, goal } = this
    const { action, code, message } = decision
    try {
      if (action === 'pause' || action === 'block') goal.stop(decision)
      // The harness itself is waiting for children, so there is no pause to lift, only an agent to wake.
      else if (code === 'defer-deadline' && goal.current().phase === 'active') agent.followup(notice(agent, message))
      else {
        this.round.novelty.startAgain()
        goal.resume(code === 'operator-resume' ? 'operator' : 'guard')
        if (code === 'restarted') goal.disarm()
      }
      return null
    } catch (error) {
      return this.home.fit(String(/** @type {any} */ (error).code ?? 'failed'), CODE)
    }
  }
}
