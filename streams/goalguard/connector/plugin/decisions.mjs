// Carries out a pause, resume or block: the guard's, or one that the connector decided alone.
import { safely } from './faults.mjs'
import { notice } from './harness.mjs'
import { obstacle } from './offline.mjs'
import { CODE, DEFERRALS } from './protocol.mjs'

/** @typedef {import('./protocol.mjs').Decision} Decision */

export class Decisions {
  /** What came of the guard's latest. @type {{ decision: string, error: string | null } | undefined} */
  outcome

  /** @param {import('./session.mjs').Session} session */
  constructor(session) {
    this.session = session
  }

  /** The guard's decision is void on any revision but the one that it judged. @param {Decision} decision */
  obey(decision) {
    const id = decision.id ?? ''
    if (this.outcome?.decision === id) return
    if (decision.rule === 'maxRepeatedSteps' && decision.action === 'block') {
      // The connector makes this stop itself, and the guard only puts it on record.
      this.outcome = { decision: id, error: null }
      return this.session.touch()
    }
    this.outcome = { decision: id, error: obstacle(decision, this.session.goal.read()) ?? this.#attempt(decision) }
    this.#announce(decision, this.outcome.error === null)
  }

  /** @param {Decision} decision The connector's own. */
  apply(decision) {
    const goal = this.session.goal.read()
    const blocked = obstacle({ ...decision, goal: goal?.id, revision: goal?.revision }, goal)
    this.#announce(decision, !blocked && this.#attempt(decision) === null)
    this.session.touch()
  }

  /** Out of contact, nobody else will end a wait. */
  liftAlone() {
    const { goal, channel, meter, ended } = this.session
    if (ended || !goal.held || !channel.alone) return
    channel.report()
    const code = channel.keeper.endOfWait(meter.clock)
    if (code) this.apply({ action: 'resume', code, message: '' })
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
    const { goal, home } = this.session
    const { action } = decision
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
    const { agent, goal } = this.session
    // The harness itself is waiting for children, so there is no pause to lift, only an agent to wake.
    if (code === 'defer-deadline' && goal.current().phase === 'active') return agent.followup(notice(agent, message))
    this.session.round.novelty.startAgain()
    goal.resume(code === 'operator-resume' ? 'operator' : 'guard')
    if (code === 'restarted') goal.disarm()
  }
}
