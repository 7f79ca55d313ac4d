// Carries out a pause, resume or block: the guard's, or one that the connector decided alone.
import { now } from './clock.mjs'
import { TIMED_PAUSES } from './constants.mjs'
import { safely } from './faults.mjs'
import { notice } from './harness.mjs'
import { CODE, DEFERRALS, WAITS } from './protocol.mjs'

/** @typedef {import('./protocol.mjs').Decision} Decision */

export class Decisions {
  /** What came of the guard's latest. @type {{ decision: string, error: string | null } | undefined} */
  outcome
  /** The round count at the last deadline. */
  overdueAt = -1
  /** How long the latest pause is to last, if only time ends it. */
  #waitMs = 0

  /** @param {import('./session.mjs').Session} session */
  constructor(session) {
    this.session = session
  }

  /** The goal was replaced or cleared. */
  forget() {
    this.overdueAt = -1
  }

  /** The guard's decision is void on any revision but the one that it judged. @param {Decision} decision */
  obey(decision) {
    const id = decision.id ?? ''
    if (this.outcome?.decision === id) return
    if (decision.rule === 'maxRepeatedSteps') {
      // The connector makes this stop itself, and the guard only puts it on record.
      this.outcome = { decision: id, error: null }
      return this.session.touch()
    }
    const goal = this.session.goal.read()
    const current = goal !== null && goal.id === decision.goal && goal.revision === decision.revision
    this.outcome = { decision: id, error: current ? this.#attempt(decision) : 'stale' }
    this.#announce(decision, this.outcome.error === null)
  }

  /** @param {Decision} decision The connector's own. */
  apply(decision) {
    this.#announce(decision, this.#attempt(decision) === null)
    this.session.touch()
  }

  /** Out of contact, nobody else will end a wait. */
  liftAlone() {
    const { goal, channel, work, ended } = this.session
    if (ended || !goal.held || !channel.alone) return
    const waited = now() - goal.held.since
    if (TIMED_PAUSES.includes(goal.held.code) && waited >= this.#waitMs)
      return this.apply({ action: 'resume', code: 'wait-over', message: '' })
    if (!WAITS.includes(goal.held.code)) return
    const { deferMs, jobGraceMs } = channel.allowance
    const pending = work.awaited(channel.allowance)
    const graced = !pending.children.length && this.session.round.freeze()?.calls !== 0
    const late = waited >= Math.min(deferMs ?? Infinity, (graced ? jobGraceMs : null) ?? Infinity)
    if (pending.any && !pending.overdue && !late) return
    this.apply({ action: 'resume', code: late ? 'defer-deadline' : 'work-settled', message: '' })
  }

  /** The connector is being unloaded, and must leave no goal waiting for it. */
  release() {
    const code = this.session.goal.held?.code ?? ''
    if (DEFERRALS.includes(code)) this.#attempt({ action: 'resume', code: 'unloaded', message: '' })
  }

  /** A person asked to stop the goal. If we had already stopped it, it is no longer ours to resume. */
  handOver() {
    const { goal, channel, person } = this.session
    const { held } = goal
    goal.handOver()
    channel.report()
    // After the harness's own reply, which says only that the goal cannot be paused.
    if (held) setImmediate(() => person.tell())
  }

  /** @param {Decision} decision @param {boolean} applied */
  #announce({ action, code }, applied) {
    const { ctx, agent, channel, person } = this.session
    if (applied && (action !== 'resume' || code === 'restarted')) person.tell()
    channel.report()
    if (applied) safely('flush the session', () => ctx.sessions.flush(agent.session))()
  }

  /** @param {Decision} decision @returns {string | null} Why it could not be applied. */
  #attempt(decision) {
    const { goal, home, round, work } = this.session
    const { action, code } = decision
    const { phase, takenOver } = /** @type {import('./protocol.mjs').Goal} */ (goal.read())
    // The guard knows its own pause from before a restart, but may not have heard that a person took it over.
    const vouched = (code.startsWith('operator-') || code === 'restarted') && !takenOver
    if (phase !== 'active' && !goal.held && !vouched) return 'not-held'
    // After an idle round, overdue work is waited for afresh.
    if (action === 'pause' && WAITS.includes(code) && round.freeze()?.calls === 0) work.renew()
    if (action === 'pause') this.#waitMs = Number(decision.figures?.waitMs ?? 0)
    try {
      if (action === 'pause') goal.pause(decision)
      else if (action === 'block') goal.block(decision)
      else this.#resume(decision)
      return null
    } catch (error) {
      return home.fit(String(/** @type {any} */ (error).code ?? 'failed'), CODE)
    }
  }

  /** @param {Decision} decision */
  #resume({ code, message }) {
    const { agent, goal, work } = this.session
    const { phase, roundsStarted } = goal.current()
    if (code === 'defer-deadline') {
      work.expire()
      this.overdueAt = roundsStarted
      // The harness itself is waiting for children, so there is no pause to lift, only an agent to wake.
      if (phase === 'active') return agent.followup(notice(agent, message))
    }
    this.session.round.novelty.startAgain()
    goal.resume(code === 'operator-resume' ? 'operator' : 'guard')
    if (code === 'restarted') goal.disarm()
  }
}
