// Every guarded session in this process, and the harness's events that keep each one's level true.
import { watchCalls } from './calls.mjs'
import { watchForSleep } from './clock.mjs'
import { gateCompletion } from './completion.mjs'
import { observe, safely } from './faults.mjs'
import { fromPerson, isNews, opensRound, parentOf, resultOf, textOf, watchJobs } from './harness.mjs'
import { DEFERRALS, ID } from './protocol.mjs'
import { resumeRequest } from './request.mjs'
import { Session } from './session.mjs'
import { NO_TOOLS, REJECT, preStep } from './step.mjs'

/**
 * @typedef {import('./harness.mjs').Context} Context
 * @typedef {import('./harness.mjs').Agent} Agent
 * @typedef {import('./session.mjs').Line} Line
 */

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

  /** It is bound, so that it can be handed on. @param {string | undefined} agentId */
  of = agentId => this.#byAgent.get(agentId)

  /** The first fault that any session has. */
  get fault() {
    return [...this.#byMeter.values()].find(session => session.fault)?.fault
  }

  /** @param {Context} ctx @param {Line} line */
  watch(ctx, line) {
    this.link = line.link
    // The gates come first, so that whatever fails below, no step runs unchecked.
    ctx.on(
      'agent/pre-step',
      (/** @type {import('./step.mjs').Proposal} */ step, /** @type {() => Promise<any>} */ next) => {
        const session = this.#attach(ctx, step.agent, line)
        if (session) return preStep(session, step, next)
        // With no session there is no count either, so each message of a person gets one answer.
        return !parentOf(step.agent) && step.messages.some(fromPerson) ? next() : REJECT
      },
      { prepend: true },
    )
    ctx.on('tools/pre-execute', (/** @type {any} */ exec, /** @type {() => unknown} */ next) => {
      if (!exec.agent) return next()
      const session = this.of(exec.agent.id)
      const denial = session?.guard('check a tool call', () => session.loops.admitCall(exec))
      if (!session || session.fault || !session.gates.toolsMayRun) return { kind: 'deny', reason: NO_TOOLS }
      return denial ?? next()
    })
    ctx.effect(() => () => this.end())
    ctx.effect(watchForSleep)
    watchCalls(ctx, this.of)
    ctx.inject(['goals'], (/** @type {Context} */ scope) => gateCompletion(scope, this.of))
    this.#follow(ctx, line)
    for (const agent of ctx.agents.list()) this.#attach(ctx, agent, line)
  }

  /** @param {Context} ctx @param {Line} line */
  #follow(ctx, line) {
    const fit = (/** @type {string} */ id) => line.home.fit(id, ID)
    /**
     * An event that cannot be followed is a fault of the session that it is about.
     * @param {string} name
     * @param {(session: Session, event: any, more: any) => void} listener
     * @param {(event: any) => Session | undefined} sessionIn
     */
    const on = (name, listener, sessionIn = event => this.of(event.agent?.id ?? event.sessionId ?? event.id)) => {
      observe(ctx, name, `follow ${name}`, (event, more) => {
        const session = sessionIn(event)
        session?.guard(`follow ${name}`, () => listener(session, event, more))
      })
    }

    ctx.on('agent/created', (/** @type {any} */ { agent }) => void this.#attach(ctx, agent, line))
    on('agent/disposed', (session, { agent }) => this.#detach(session, agent))
    on('agent/status', session => session.touch())
    on('goal/changed', (session, { agent, change }) => agent === session.agent && session.goalChanged(change.operation))
    on('goal/activation-changed', session => session.touch())
    on('agent/inbox/inserted', (session, { agent, message }) => {
      if (isNews(message) && session.gates.requests.size) session.feed({ type: 'skip-delay', agent: agent.id })
      if (agent !== session.agent || !session.person.isNew(message)) return
      session.goal.personActed()
      session.touch()
    })
    on('session/event', (session, { id }, event) => {
      if (event.type === 'step/end' || event.type === 'turn/end') dropUnsentCall(session, id)
      session.loops.follow(id, event)
      if (id === session.agent.id) followRoot(session, event)
    })
    // A remote child has no agent here, but the agent that delegates is the initiator.
    on('subagent/start', runStarted, ({ id }) => this.of(id) ?? this.of(ctx.agents.currentInitiator()?.id))
    // The child's agent is gone by then, so only the run says whose it was.
    on('subagent/end', runEnded, ({ runId }) => [...this.#byMeter.values()].find(({ runs }) => runs.get(fit(runId))))
    ctx.on('workflow/agent-start', (/** @type {unknown} */ _workflow, /** @type {any} */ { childId }) =>
      this.#each('follow a workflow', ({ runs }) => runs.servesScript(fit(childId))),
    )
    watchJobs(ctx, owner => this.of(owner)?.touch())
  }

  /** @param {Context} ctx @param {Agent} agent @param {Line} line @returns {Session | undefined} None if that fails. */
  #attach(ctx, agent, line) {
    const attach = () => {
      const parent = this.of(parentOf(agent))
      const session = parent ?? new Session(ctx, agent, line)
      this.#byAgent.set(agent.id, session)
      if (parent) {
        parent.work.descendants.add(agent)
        return parent
      }
      this.#byMeter.set(session.meter.id, session)
      session.heartbeat()
      resumeRequest(session)
      return session
    }
    return this.of(agent.id) ?? safely('attach to a session', attach)()
  }

  /** @param {Session} session @param {Agent} agent */
  #detach(session, agent) {
    session.work.descendants.delete(agent)
    session.loops.forget(agent.id)
    dropUnsentCall(session, agent.id)
    this.#byAgent.delete(agent.id)
    if (session.agent !== agent) return session.touch()
    this.#byMeter.delete(session.meter.id)
    session.end()
    if (session.fault) session.line.faultChanged()
    this.#confirmSync()
  }

  /** @param {string} what @param {(session: Session) => void} action */
  #each(what, action) {
    for (const session of this.#byMeter.values()) session.guard(what, () => action(session))
  }

  /** @param {import('./gates.mjs').Input} input */
  #feedAll(input) {
    for (const session of this.#byMeter.values()) session.feed(input)
  }

  tick() {
    this.#feedAll({ type: 'tick' })
  }

  end() {
    this.#each('close a session', session => session.end())
    this.#byMeter.clear()
    this.#byAgent.clear()
  }

  // What the link tells

  contact() {
    for (const session of this.#byMeter.values()) session.touch()
  }

  /** @param {string} instance */
  enrolled(instance) {
    const moved = [...this.#byMeter].filter(([, { meter }]) => meter.paid && meter.paid.instance !== instance)
    for (const [id, session] of moved) {
      const { paid, total } = session.meter
      if (paid) session.meter.restart(paid)
      session.goal.rebase(total - session.meter.total)
      this.#byMeter.delete(id)
      this.#byMeter.set(session.meter.id, session)
    }
    return moved.map(([id]) => id)
  }

  /** @param {import('./protocol.mjs').Report} report @param {string} instance */
  acked({ meter, usage, calls }, instance) {
    const session = this.#byMeter.get(meter)
    if (session) session.meter.paid = { instance, usage, calls }
  }

  /** @param {import('./protocol.mjs').Briefing} briefing */
  brief(briefing) {
    this.memory.brief(briefing)
    this.#feedAll({ type: 'briefing', briefing: this.memory.briefing })
  }

  /** @param {number} control */
  sync(control) {
    this.#syncing = control
    this.#feedAll({ type: 'heartbeat' })
    this.#confirmSync()
  }

  /** @param {import('./protocol.mjs').Answer} answer */
  answer(answer) {
    this.#byMeter.get(answer.meter)?.feed({ type: 'answer', answer })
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

/** @param {Session} session @param {{ runId: string, id: string }} event */
function runStarted(session, { runId, id }) {
  if ([undefined, 'complete'].includes(session.goal.current()?.phase)) return
  const parent = session.ctx.agents.get(id)?.session.header.parentSession ?? ''
  session.runs.started(session.home.fit(runId, ID), session.home.fit(id, ID), session.home.fit(parent, ID))
  session.touch()
}

/** @param {Session} session @param {any} event */
function runEnded(session, { runId, stopReason, lastAssistantMessage }) {
  session.runs.ended(session.home.fit(runId, ID), stopReason, textOf(lastAssistantMessage))
  session.touch()
}

/** A step that was admitted may end with no call, as when it is cancelled. @param {Session} session @param {string} agentId */
function dropUnsentCall(session, agentId) {
  if (session.admitted.delete(agentId)) session.feed({ type: 'call-ended', key: agentId })
}

/** What an event in the root's log adds to the level. @param {Session} session @param {{ type: string, data: any }} event */
function followRoot(session, { type, data }) {
  const { person, round, work } = session
  session.failure.follow(type, data)
  if (type === 'user/message' && opensRound(data)) {
    round.start(data.source.round)
  } else if (type === 'tool/call') {
    work.jobs()
    work.calls.add(data.callId)
  } else if (type === 'tool/result') {
    work.calls.delete(resultOf(data).callId)
    session.touch()
  } else if (type === 'turn/end') {
    work.calls.clear()
    // Their Stop button would have stopped the goal too, had we not been holding it.
    if (data.reason.kind === 'aborted' && data.reason.reason?.kind === 'user') session.handOver()
    // Otherwise neither they nor a script that has just attached would know that the goal still waits.
    const waits = () => DEFERRALS.includes(session.goal.held?.code ?? '')
    if (person.inTurn && data.reason.kind === 'completed' && waits()) setImmediate(() => waits() && person.tell())
  } else if (type === 'command/run' && !person.telling) {
    session.goal.personActed()
    // It asks for a model call, as a message does.
    if (data.name === 'compact') person.messages += 1
    if (data.name === 'goal' && data.args?.trim().toLowerCase() === 'pause') session.handOver()
    session.touch()
  }
}
