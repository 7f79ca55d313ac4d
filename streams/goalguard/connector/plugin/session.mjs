// A root session with all its subagents: its level, and what the guard's decisions do to it.
import { renewed } from './allowance.mjs'
import { Channel } from './channel.mjs'
import { now } from './clock.mjs'
import { safely } from './faults.mjs'
import { GoalWatch } from './goal.mjs'
import { notice, waitsForChildren } from './harness.mjs'
import { Meter } from './meter.mjs'
import { Person } from './person.mjs'
import { CODE, DEFERRALS, ID, MAX_WORK, WAITS } from './protocol.mjs'
import { RoundLog } from './round.mjs'
import { Runs } from './runs.mjs'
import { Work } from './work.mjs'

/** @typedef {import('./protocol.mjs').Decision} Decision */

/** A hold wakes at once for an answer or a goal change, and this often for its deadlines. */
const POLL_MS = 50

export class Session {
  meter = new Meter()
  runs = new Runs()
  ended = false
  /** Why the latest model call is held or was refused. @type {Decision | undefined} */
  refusal
  /** The guard's latest full account, and when it came. @type {import('./protocol.mjs').Standing & { at: number } | undefined} */
  standing
  /** The round count at the last deadline. */
  overdueAt = -1
  /** @type {{ decision: string, error: string | null } | undefined} */
  #outcome
  /** The revision at which a person last asked for a stop. @type {number | undefined} */
  #personPausedAt
  /** @type {Set<() => void>} */
  #holds = new Set()

  /**
   * @param {import('./harness.mjs').Context} ctx
   * @param {import('./harness.mjs').Agent} agent
   * @param {import('./channel.mjs').Line} line
   */
  constructor(ctx, agent, line) {
    this.ctx = ctx
    this.agent = agent
    this.home = line.home
    this.goal = new GoalWatch(ctx, agent, line.home)
    this.work = new Work(ctx, agent)
    this.round = new RoundLog(text => line.home.hash(text))
    this.person = new Person(ctx, agent)
    this.channel = new Channel(line, this.meter, () => this.#level())
  }

  get busy() {
    const goal = this.goal.current()
    const running = this.agent.status === 'running' || [...this.work.descendants].some(child => child.status === 'running')
    const driven = goal?.phase === 'active' && goal.activation === 'armed'
    return !this.ended && (running || driven || this.channel.gates.size > 0)
  }

  #level() {
    const fit = (/** @type {string[]} */ ids) => ids.slice(0, MAX_WORK).map(id => this.home.fit(id, ID))
    const { jobs, children, waived } = this.work.read()
    const goal = this.goal.read()
    const betweenRounds = goal?.armed === true && this.agent.status === 'idle'
    return {
      session: this.home.fit(this.agent.id, ID),
      createdAt: this.agent.session.header.createdAt,
      goal,
      usage: this.meter.usage,
      lastCall: this.meter.lastCall,
      busy: this.busy,
      waitsForChildren: betweenRounds && children.length > 0 && waitsForChildren(this.ctx),
      jobs: fit(jobs),
      children: fit(children),
      waived: fit(waived),
      runs: this.runs.read(this.channel.seq + 1),
      acts: this.goal.acts,
      outcome: this.#outcome,
      ended: this.ended,
    }
  }

  /** Something may have changed. */
  touch() {
    this.channel.touch()
    for (const wake of this.#holds) wake()
  }

  /** Resolves when a hold should look again. Its timer is the harness's own work, so it does hold the process. @param {AbortSignal} signal */
  nextChange(signal) {
    return new Promise(resolve => {
      const wake = () => {
        clearTimeout(timer)
        signal.removeEventListener('abort', wake)
        this.#holds.delete(wake)
        resolve(undefined)
      }
      const timer = setTimeout(wake, POLL_MS)
      signal.addEventListener('abort', wake)
      this.#holds.add(wake)
    })
  }

  /** On the heartbeat timer. */
  tick() {
    this.liftAlone()
    const live = this.busy || this.goal.held || this.goal.current()?.phase === 'active'
    if (live || this.channel.unanswered) this.channel.heartbeat()
  }

  /** Out of contact, nobody else will end a wait. */
  liftAlone() {
    const { held } = this.goal
    if (!held || !WAITS.includes(held.code) || !this.channel.alone) return
    const { allowance } = this.channel
    const late = allowance.deferMs !== null && now() - held.since >= allowance.deferMs
    if (this.work.awaited(allowance).any && !late) return
    this.apply({ action: 'resume', code: late ? 'defer-deadline' : 'work-settled', message: '' })
  }

  /** @param {string} operation */
  goalChanged(operation) {
    if (this.goal.writing) return
    const by = this.goal.changed(operation, this.meter.total)
    if (operation === 'create' || operation === 'clear') {
      this.round.forget()
      this.runs.clear()
      this.standing = undefined
      this.overdueAt = -1
      this.channel.roundsAlone = 0
      this.#personPausedAt = undefined
    }
    if (operation === 'resume') this.#resumedBy(by)
    this.channel.report()
    this.touch()
  }

  /** `/guard continue`: the same as a person's resume, for a goal in any state. */
  proceed() {
    if (this.goal.held && DEFERRALS.includes(this.goal.held.code)) {
      this.goal.resume('person')
      this.#resumedBy('person')
    } else this.work.waive()
    this.channel.report()
  }

  /** @param {string} by */
  #resumedBy(by) {
    const goal = this.goal.read()
    if (by === 'person') this.work.waive()
    this.channel.roundsAlone = 0
    if (goal) this.channel.allowance = renewed(this.channel.allowance, goal, this.meter.total)
  }

  /** A person asked to stop a goal that we had already stopped, so it is no longer ours to resume. */
  yieldHold() {
    this.#personPausedAt = this.goal.current()?.revision
    if (!this.goal.held) return
    this.goal.held = undefined
    this.channel.report()
    // After the harness's own reply, which says only that the goal cannot be paused.
    setImmediate(() => this.person.tell())
  }

  /** @param {import('./protocol.mjs').Answer} answer */
  receive(answer) {
    if (!this.channel.accept(answer) || this.ended) return
    const { decision, standing, allowance } = answer
    if (standing) this.standing = { ...standing, at: now() }
    this.runs.confirm(answer.seq, allowance.goal === this.goal.read()?.id ? standing?.runs : undefined)
    const gate = this.channel.gate(answer.gate)
    if (decision && gate) {
      gate.decision = decision
      const keepsHolding = gate.kind === 'call' && decision.action === 'pause'
      if (!keepsHolding) this.channel.gates.delete(gate.kind)
      if (!keepsHolding && decision.goal && ['pause', 'block'].includes(decision.action)) this.#obey(decision)
    } else if (decision && answer.gate === null && decision.action !== 'allow') this.#obey(decision)
    for (const wake of this.#holds) wake()
  }

  /** @param {Decision} decision */
  #obey(decision) {
    const id = decision.id ?? ''
    if (this.#outcome?.decision === id) return
    const goal = this.goal.read()
    const current = goal !== null && goal.id === decision.goal && goal.revision === decision.revision
    this.#outcome = { decision: id, error: current ? this.#attempt(decision) : 'stale' }
    this.#announce(decision, this.#outcome.error === null)
  }

  /** Carries out a decision that the connector made alone. @param {Decision} decision */
  apply(decision) {
    this.#announce(decision, this.#attempt(decision) === null)
    this.touch()
  }

  /** @param {Decision} decision @param {boolean} applied */
  #announce({ action, code }, applied) {
    if (applied && (action !== 'resume' || code === 'restarted')) this.person.tell()
    this.channel.report()
    if (applied) safely('flush the session', () => this.ctx.sessions.flush(this.agent.session))()
  }

  /** @param {Decision} decision @returns {string | null} Why it could not be applied. */
  #attempt(decision) {
    const { action, code } = decision
    const { phase, revision } = this.goal.current()
    // The guard knows its own pause from before a restart, but not that a person has just taken it over.
    const takenOver = phase === 'paused' && revision === this.#personPausedAt
    const vouched = (code.startsWith('operator-') || code === 'restarted') && !takenOver
    if (phase !== 'active' && !this.goal.held && !vouched) return 'not-held'
    try {
      if (action === 'pause') this.goal.pause(decision)
      else if (action === 'block') this.goal.block(decision)
      else this.#resume(decision)
      return null
    } catch (error) {
      return this.home.fit(String(/** @type {any} */ (error).code ?? 'failed'), CODE)
    }
  }

  /** @param {Decision} decision */
  #resume({ code, message }) {
    const { phase, roundsStarted } = this.goal.current()
    if (code === 'defer-deadline') {
      this.work.expire()
      this.overdueAt = roundsStarted
      // The harness itself is waiting for children, so there is no pause to lift, only an agent to wake.
      if (phase === 'active') return this.agent.followup(notice(this.ctx, message))
    }
    this.goal.resume(code === 'operator-resume' ? 'operator' : 'guard')
    if (code === 'restarted') this.goal.disarm()
  }

  /** The session was closed, or the connector is being unloaded and must leave no goal waiting for it. */
  end() {
    const live = this.ctx.agents.get(this.agent.id) === this.agent
    if (live && this.goal.held && DEFERRALS.includes(this.goal.held.code)) {
      this.#attempt({ action: 'resume', code: 'unloaded', message: '' })
    }
    this.ended = true
    this.channel.gates.clear()
    this.channel.report()
    for (const wake of this.#holds) wake()
  }
}
