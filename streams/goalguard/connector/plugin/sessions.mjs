// Every guarded session in this process, and the harness's events that keep each one's level true.
import { watchCalls } from './calls.mjs'
import { gateCompletion } from './completion.mjs'
import { safely } from './faults.mjs'
import { follow } from './follow.mjs'
import { parentOf, textOf, watchJobs } from './harness.mjs'
import { ID } from './protocol.mjs'
import { Session } from './session.mjs'
import { preStep } from './step.mjs'

/**
 * @typedef {import('./harness.mjs').Context} Context
 * @typedef {import('./harness.mjs').Agent} Agent
 */

/** Under a halt a person can still ask what happened, but a script cannot go on working. */
const NO_TOOLS = 'goalguard: an operator has halted this host, so no tool runs. Answer from what you know, and stop.'

export class Sessions {
  /** By the id of any live agent in the session. @type {Map<string | undefined, Session>} */
  #byAgent = new Map()
  /** @type {Map<string, Session>} */
  #byMeter = new Map()
  /** The control version that the gateway waits to hear is in force. @type {number | undefined} */
  #syncing

  /** @param {import('./memory.mjs').Memory} memory */
  constructor(memory) {
    this.memory = memory
  }

  /** @param {string | undefined} agentId */
  of(agentId) {
    return this.#byAgent.get(agentId)
  }

  /** @param {Context} ctx @param {import('./channel.mjs').Line} line */
  watch(ctx, line) {
    this.link = line.link
    const on = (/** @type {string} */ name, /** @type {(...args: any[]) => void} */ listener) =>
      ctx.on(
        name,
        safely(`follow ${name}`, (...args) => void listener(...args)),
      )
    const rootOf = (/** @type {string} */ id) => (this.of(id)?.agent.id === id ? this.of(id) : undefined)

    on('agent/created', ({ agent }) => this.#attach(ctx, agent, line))
    on('agent/disposed', ({ agent }) => this.#detach(agent))
    on('agent/status', ({ agent }) => this.#workChanged(agent.id))
    on('goal/changed', ({ agent, change }) => rootOf(agent.id)?.goalChanged(change.operation))
    on('goal/activation-changed', ({ sessionId }) => rootOf(sessionId)?.touch())
    on('agent/inbox/inserted', ({ agent, message }) => {
      const session = rootOf(agent.id)
      if (!session?.person.isNew(message)) return
      session.goal.personActed()
      session.touch()
    })
    on('session/event', ({ id }, event) => {
      if (event.type === 'step/end' || event.type === 'turn/end') this.of(id)?.meter.admitted.delete(id)
      this.of(id)?.loops.follow(id, event)
      const session = rootOf(id)
      if (session) follow(session, event)
    })
    on('subagent/start', ({ runId, id }) => {
      // A remote child has no agent here, but the agent that delegates is the initiator.
      const session = this.of(id) ?? this.of(ctx.agents.currentInitiator()?.id)
      if (!session || [undefined, 'complete'].includes(session.goal.current()?.phase)) return
      const parent = ctx.agents.get(id)?.session.header.parentSession ?? ''
      session.runs.started(line.home.fit(runId, ID), line.home.fit(id, ID), line.home.fit(parent, ID))
      session.touch()
    })
    on('subagent/end', ({ runId, stopReason, lastAssistantMessage }) => {
      // The child's agent is gone by now, so only the run says whose it was.
      const id = line.home.fit(runId, ID)
      const session = [...this.#byMeter.values()].find(({ runs }) => runs.get(id))
      session?.runs.ended(id, stopReason, textOf(lastAssistantMessage))
      session?.touch()
    })
    on('workflow/agent-start', (_workflow, { childId }) => {
      for (const { runs } of this.#byMeter.values()) runs.servesScript(line.home.fit(childId, ID))
    })
    watchJobs(
      ctx,
      safely('follow jobs', owner => this.#workChanged(owner)),
    )

    ctx.on(
      'agent/pre-step',
      (/** @type {any} */ step, /** @type {() => Promise<any>} */ next) => {
        const session = this.of(step.agent.id)
        return session ? preStep(session, step, next) : next()
      },
      { prepend: true },
    )
    watchCalls(ctx, id => this.of(id))
    ctx.on('tools/pre-execute', (/** @type {any} */ exec, /** @type {() => unknown} */ next) => {
      const session = this.of(exec.agent?.id)
      if (session?.channel.allowance.halted) return { kind: 'deny', reason: NO_TOOLS }
      return safely('check a tool call', () => session?.loops.admitCall(exec))() ?? next()
    })
    gateCompletion(ctx, id => this.of(id))

    for (const agent of ctx.agents.list()) this.#attach(ctx, agent, line)
    ctx.effect(() => () => this.end())
  }

  /** @param {Context} ctx @param {Agent} agent @param {import('./channel.mjs').Line} line */
  #attach(ctx, agent, line) {
    if (this.of(agent.id)) return
    const parent = this.of(parentOf(agent))
    const session = parent ?? new Session(ctx, agent, line)
    this.#byAgent.set(agent.id, session)
    if (parent) return parent.work.descendants.add(agent)
    this.#byMeter.set(session.meter.id, session)
    session.channel.heartbeat()
  }

  /** @param {Agent} agent */
  #detach(agent) {
    const session = this.of(agent.id)
    if (!session) return
    session.work.descendants.delete(agent)
    session.loops.forget(agent.id)
    session.meter.admitted.delete(agent.id)
    this.#workChanged(agent.id)
    this.#byAgent.delete(agent.id)
    if (session.agent !== agent) return
    this.#byMeter.delete(session.meter.id)
    session.end()
    this.#confirmSync()
  }

  /** @param {string | undefined} agentId */
  #workChanged(agentId) {
    const session = this.of(agentId)
    session?.touch()
    // Later in the tick, so that the harness has queued the notice of the work's end first.
    if (session?.goal.held) setImmediate(safely('end a wait', () => session.decisions.liftAlone()))
  }

  /** @param {string} what @param {(session: Session) => void} action */
  #each(what, action) {
    for (const session of this.#byMeter.values()) safely(what, action)(session)
  }

  tick() {
    this.#each('send a heartbeat', session => session.tick())
  }

  end() {
    this.#each('close a session', session => session.end())
    this.#byMeter.clear()
    this.#byAgent.clear()
  }

  /** @param {string} instance */
  enrolled(instance) {
    const restarted = []
    for (const session of [...this.#byMeter.values()]) {
      const { id, paid, total } = session.meter
      if (!paid || paid.instance === instance) continue
      session.meter.restart(paid)
      session.goal.rebase(total - session.meter.total)
      session.channel.restart()
      this.#byMeter.delete(id)
      this.#byMeter.set(session.meter.id, session)
      restarted.push(id)
    }
    return restarted
  }

  /** @param {import('./protocol.mjs').Report} report @param {string} instance */
  acked({ meter, usage }, instance) {
    const session = this.#byMeter.get(meter)
    if (session) session.meter.paid = { instance, usage }
  }

  /** @param {import('./protocol.mjs').Briefing} briefing */
  brief(briefing) {
    this.memory.brief(briefing)
    this.#each('take new limits', session => session.channel.keeper.brief(this.memory.briefing))
  }

  /** @param {number} control */
  sync(control) {
    this.#syncing = control
    this.#each('send a heartbeat', session => session.channel.heartbeat())
    this.#confirmSync()
  }

  /** @param {import('./protocol.mjs').Answer} answer */
  answer(answer) {
    this.#byMeter.get(answer.meter)?.receive(answer)
    this.#confirmSync()
  }

  /** @param {import('./protocol.mjs').Report} report */
  awaits({ meter, gate }) {
    return this.#byMeter.get(meter)?.channel.gate(gate?.id) !== undefined
  }

  #confirmSync() {
    const control = this.#syncing
    if (control === undefined) return
    if ([...this.#byMeter.values()].some(({ channel }) => (channel.answer?.control ?? -1) < control)) return
    this.#syncing = undefined
    this.link?.send({ type: 'synced', control })
  }
}
