// Whether this harness does what the connector relies on. No list of versions decides that: its methods are probed
// at the start, and its events, which cannot be probed, are checked against each other as it runs.
import { observe, safely } from './faults.mjs'
import { SERVICES, opensRound } from './harness.mjs'

/**
 * @typedef {import('./harness.mjs').Context} Context
 * @typedef {{ code: string, message: string }} Failure
 * @typedef {{ gated?: boolean, stepBegan?: boolean, streamed?: boolean, round?: number }} Turn
 *   What has been seen of an agent's current turn.
 */

/** The methods that the connector calls. Those of a service outside `SERVICES` matter only if it is there. */
const METHODS = {
  agents: ['get', 'list', 'withInitiator', 'currentInitiator'],
  goals: ['get', 'pause', 'resume', 'block', 'disarm'],
  sessions: ['flush'],
  tools: ['register'],
  commands: ['register', 'execute'],
  jobs: ['list'],
}
const AGENT_METHODS = ['followup', 'steer', 'cancel', 'whenIdle']
const INBOX_METHODS = ['prepend', 'remove']
const UNGUARDED = 'so NOTHING IS GUARDED'

export const FAILED_TO_START = { code: 'failed-to-start', message: `the connector could not start, ${UNGUARDED}` }

/** @param {Context} ctx @param {any} [agent] One to probe as well. @returns {Failure | undefined} */
export function probe(ctx, agent) {
  const absent = SERVICES.find(name => !ctx.get(name))
  if (absent) return { code: `no-${absent}-service`, message: `this profile has no ${absent} service, ${UNGUARDED}` }
  const wanted = Object.entries(METHODS).map(([name, methods]) => ({ name, owner: ctx.get(name), methods }))
  wanted.push({ name: 'agent', owner: agent, methods: AGENT_METHODS })
  wanted.push({ name: 'inbox', owner: agent && (agent.inbox ?? {}), methods: INBOX_METHODS })
  for (const { name, owner, methods } of wanted) {
    const method = owner && methods.find(each => typeof owner[each] !== 'function')
    if (method) return { code: `no-${name}-${method}`, message: `it has no ${name}.${method}, so limits may not hold` }
  }
  const jobs = ctx.get('jobs')
  if (jobs && !jobs.onJobsChanged && !jobs.events?.subscribe)
    return { code: 'no-job-events', message: 'it does not announce jobs, so a wait may outlast its job' }
}

/**
 * Checks that each step, model call and round passed the seam at which it is guarded.
 * @param {Context} ctx
 * @param {(id: string) => unknown} sessionOf
 * @param {(failure: Failure) => void} fail
 */
export function watchSeams(ctx, sessionOf, fail) {
  /** Only turns that began after the connector did are judged. @type {Map<string | undefined, Turn>} */
  const turns = new Map()
  const check = (/** @type {unknown} */ holds, /** @type {string} */ code, /** @type {string} */ message) => {
    if (!holds) fail({ code, message })
  }
  const roundsOf = (/** @type {string} */ id) => ctx.get('goals')?.get(ctx.agents.get(id))?.roundsStarted

  const seePreStep = safely('check the harness', ({ agent, messages, step }) => {
    check(sessionOf(agent.id), 'agent-unattached', 'the connector could not attach to an agent, which may only answer')
    const turn = turns.get(agent.id)
    if (!turn) return
    if (step > 1) check(turn.stepBegan, 'steps-unannounced', 'it does not announce steps, so limits may not hold')
    turn.gated = true
    turn.round = messages.some(opensRound) ? undefined : roundsOf(agent.id)
  })
  // In front, as the gates are, so that whatever gets round them gets round these too.
  ctx.on(
    'agent/pre-step',
    (/** @type {unknown} */ proposal, /** @type {() => unknown} */ next) => {
      seePreStep(proposal)
      return next()
    },
    { prepend: true },
  )
  ctx.on('llm/stream', (/** @type {any} */ request, /** @type {() => unknown} */ next) => {
    const turn = turns.get(request.sessionId)
    if (turn) turn.streamed = true
    return next()
  })
  observe(ctx, 'session/event', 'check the harness', ({ id }, { type, data }) => {
    if (type === 'turn/start') turns.set(id, {})
    const turn = turns.get(id)
    if (!turn) return
    if (type === 'step/start') {
      check(turn.gated, 'step-ungated', 'it ran a step with no agent/pre-step, so rounds are not held')
      Object.assign(turn, { gated: false, streamed: false, stepBegan: true })
    } else if (type === 'assistant/message' && data.usage) {
      check(turn.streamed, 'call-unmetered', 'it called a model outside llm/stream, so spend is not counted')
      const sameRound = turn.round === undefined || (roundsOf(id) ?? 0) <= turn.round
      check(sameRound, 'round-ungated', 'it began a round that the connector did not know for one')
    } else if (type === 'turn/end') turns.delete(id)
  })
}
