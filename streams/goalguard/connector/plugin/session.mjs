// A root session with all its subagents: its parts, and the level that each report states.
import { Channel } from './channel.mjs'
import { now } from './clock.mjs'
import { Decisions } from './decisions.mjs'
import { FailureWatch } from './failure.mjs'
import { GoalWatch } from './goal.mjs'
import { waitsForChildren } from './harness.mjs'
import { Loops } from './loops.mjs'
import { Meter } from './meter.mjs'
import { Person } from './person.mjs'
import { DEFERRALS, ID, MAX_WORK } from './protocol.mjs'
import { RoundLog } from './round.mjs'
import { Runs } from './runs.mjs'
import { Work } from './work.mjs'

/** @typedef {import('./protocol.mjs').Decision} Decision */

/** A hold wakes at once for an answer or a goal change, and this often for its deadlines. */
const POLL_MS = 50

export class Session {
  meter = new Meter()
  runs = new Runs()
  /** @type {Decisions} */
  decisions = new Decisions(this)
  ended = false
  /** Why the latest model call is held or was refused. @type {Decision | undefined} */
  refusal
  /** Out of contact, a limit refused a call of work that has no goal. The guard is told, to put that on record. */
  refusedAlone = false
  /**
   * The guard's latest full account, and when it came.
   * @type {import('./protocol.mjs').Standing & { at: number } | undefined}
   */
  standing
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
    /** @type {Loops} */
    this.loops = new Loops(this)
    /** @type {FailureWatch} */
    this.failure = new FailureWatch(this)
    this.person = new Person(ctx, agent)
    /** @type {Channel} */
    this.channel = new Channel(line, this.meter, () => this.#level(), `${agent.id}/${agent.session.header.createdAt}`)
  }

  /** @returns {boolean} */
  get busy() {
    const goal = this.goal.current()
    const running =
      this.agent.status === 'running' || [...this.work.descendants].some(child => child.status === 'running')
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
      lastInput: this.meter.lastInput,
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
      refused: this.refusedAlone,
      outcome: this.decisions.outcome,
      ended: this.ended,
    }
  }

  /** Something may have changed. */
  touch() {
    this.channel.touch()
    for (const wake of this.#holds) wake()
  }

  /**
   * Resolves when a hold should look again. Its timer is the harness's own work, so it does hold the process.
   * @param {AbortSignal} signal
   */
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
    this.decisions.liftAlone()
    const live = this.busy || this.goal.held || this.goal.current()?.phase === 'active'
    if (live || this.channel.unanswered) this.channel.beatIfDue()
  }

  /** @param {string} operation */
  goalChanged(operation) {
    if (this.goal.writing) return
    const by = this.goal.changed(operation, this.meter.total)
    if (operation === 'create' || operation === 'clear') {
      this.round.forget()
      this.runs.clear()
      this.standing = undefined
    }
    if (operation === 'resume' || operation === 'create') this.round.novelty.startAgain()
    if (operation === 'resume' && by === 'person') this.work.waive()
    this.channel.report()
    this.touch()
  }

  /** A person has asked for more work, so the last stop of work with no goal is over. */
  beginAfresh() {
    this.refusedAlone = false
    this.channel.report()
  }

  /** `/guard continue`: the same as a person's resume, for a goal in any state. */
  proceed() {
    if (this.goal.held && DEFERRALS.includes(this.goal.held.code)) this.goal.resume('person')
    this.work.waive()
    this.channel.report()
  }

  /** @param {import('./protocol.mjs').Answer} answer */
  receive(answer) {
    // A grant, a release or a new policy may have ended the cause.
    if (answer.control > (this.channel.answer?.control ?? 0) && !this.channel.gates.has('call'))
      this.refusal = undefined
    if (!this.channel.accept(answer) || this.ended) return
    const { decision, standing, allowance } = answer
    if (standing) this.standing = { ...standing, at: now() }
    this.runs.confirm(answer.seq, allowance.goal === this.goal.read()?.id ? standing?.runs : undefined)
    const gate = this.channel.gate(answer.gate)
    if (decision && gate) {
      gate.decision = decision
      const keepsHolding = gate.kind === 'call' && decision.action === 'pause'
      if (!keepsHolding) this.channel.gates.delete(gate.kind)
      if (!keepsHolding && decision.goal && ['pause', 'block'].includes(decision.action)) this.decisions.obey(decision)
    } else if (decision?.goal && answer.gate === null && decision.action !== 'allow') this.decisions.obey(decision)
    for (const wake of this.#holds) wake()
  }

  /** The session was closed, or the connector is being unloaded. */
  end() {
    if (this.ctx.agents.get(this.agent.id) === this.agent) this.decisions.release()
    this.ended = true
    this.channel.gates.clear()
    this.channel.report()
    for (const wake of this.#holds) wake()
  }
}
