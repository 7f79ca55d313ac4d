// Holds the harness at `agent/pre-step`, the last point before a model call, and does what the verdict asks of it.
import { sum } from './bill.mjs'
import { estimateInput, nextPrompt } from './estimate.mjs'
import { safely } from './faults.mjs'
import { time } from './figures.mjs'
import { fromPerson, isNews, notice, opensRound, parentOf } from './harness.mjs'
import { ID, WAITS } from './protocol.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {import('./harness.mjs').Agent} Agent
 * @typedef {import('./harness.mjs').Message} Message
 * @typedef {import('./gates.mjs').Outcome} Outcome
 * @typedef {{ agent: Agent, messages: Message[], step: number, signal: AbortSignal }} Proposal
 */

export const REJECT = { kind: 'reject' }
export const NO_TOOLS =
  'goalguard has stopped the work of this session, so no tool will run for this reply. Answer from what you know, ' +
  'say that you were stopped, and end your turn.'

/** The listener. @param {Session} session @param {Proposal} proposal @param {() => Promise<any>} next */
export async function preStep(session, proposal, next) {
  const { agent, messages, signal } = proposal
  const { person, meter } = session
  const root = agent === session.agent
  const first = proposal.step === 1
  const round = root ? messages.find(opensRound)?.source : undefined
  if (root) person.inTurn = (!first && person.inTurn) || messages.some(fromPerson)
  if (first && !messages.length) return next() // the harness ends such a turn with no call

  const about = await describe(session, proposal, round).catch(error => session.fail('judge a step', error))
  if (about?.verdict.stop && !root) return stopLoopingChild(session, agent, about.verdict.stop)
  let outcome = await session.ask({ kind: 'step', agent: agent.id, ...about?.request }, signal)
  if (!admits(session, proposal, outcome)) {
    // The driver refuses a stale round itself. It would answer a bare refusal by pausing the goal.
    const goal = session.goal.current()
    const isStale = goal?.id !== round?.goalId || goal?.revision !== round?.revision || goal?.activation !== 'armed'
    return round && isStale ? next() : REJECT
  }

  const warnings = [outcome.warning && notice(agent, outcome.warning), about?.verdict.warning].filter(Boolean)
  const total = meter.total
  const decision = await next()
  if (decision.kind !== 'enter') return decision
  // Compaction runs further down this chain, and what it spent may have been the room for this call.
  if (meter.total !== total && outcome.verdict === 'go') {
    outcome = await session.ask({ kind: 'step', agent: agent.id, tokens: about?.request.tokens }, signal)
    if (!admits(session, proposal, outcome)) return REJECT
  }
  session.admitted.add(agent.id)
  const words = outcome.verdict === 'answer' ? [notice(agent, NO_TOOLS)] : warnings
  return words.length ? { ...decision, messages: [...decision.messages, ...words] } : decision
}

/** What the gates must know of a step, and the loop rule's verdict. @param {Session} session @param {Proposal} proposal @param {any} round */
async function describe(session, proposal, round) {
  const { agent, messages, step } = proposal
  const root = agent === session.agent
  if (root && session.person.count(messages)) session.report()
  const verdict = await session.loops.check(proposal)
  const request = {
    tokens: sizeOf(session, agent, nextPrompt(agent, messages)),
    round: round && {
      goal: session.home.fit(round.goalId, ID),
      revision: round.revision,
      summary: session.round.freeze(),
    },
    warnable: root,
    notice: root && step === 1 && !round && !session.person.inTurn,
    loop: loopDecision(session, verdict),
  }
  return { request, verdict }
}

/** The request, and a reply like the last. @param {Session} session @param {Agent} agent @param {import('./estimate.mjs').Prompt} prompt */
export function sizeOf({ meter }, agent, prompt) {
  return sum(estimateInput(agent, prompt)) + Math.max(meter.lastCall - meter.lastInput, 0)
}

/**
 * @param {Session} session
 * @param {import('./loops.mjs').Verdict} verdict
 * @returns {import('./protocol.mjs').Decision | undefined}
 */
function loopDecision({ goal }, { stop, waitMs }) {
  if (waitMs) {
    const message = `The agent only polls, so its next step waits until ${time(Date.now() + waitMs)}. /guard continue skips the wait.`
    return { action: 'pause', code: 'polling', message, figures: { waitMs } }
  }
  if (!stop) return undefined
  // A goal that is finished, or that a person paused, is not what this turn was working on.
  const next = goal.current()?.phase === 'active' || goal.held ? 'then /goal resume' : 'in your next message'
  return { ...stop, action: 'block', message: `${stop.message} Tell the agent what to do differently, ${next}.` }
}

/** @param {Session} session @param {Agent} child @param {{ code: string, message: string }} stop */
function stopLoopingChild(session, child, { code, message }) {
  session.guard('stop a subagent', () => {
    // The guard learns of the stop from the count in the first report.
    session.report()
    session.loops.stopped(child)
    session.report()
    // The harness's own notice says only that the child was aborted, and wakes the parent, which then reads both.
    const parent = session.ctx.agents.get(parentOf(child))
    parent?.inject(notice(parent, message))
    child.cancel({ kind: 'hook', reason: `goalguard: ${code}` })
  })
  return REJECT
}

/**
 * Whether the step goes ahead. If it does not, this sees that nothing is lost with it.
 * @param {Session} session @param {Omit<Proposal, 'step'>} proposal @param {Outcome} outcome
 * @param {boolean} [hasBegun] It is a retry, which only a cancel can stop.
 */
export function admits(session, { agent, messages, signal }, { verdict, refusal }, hasBegun = false) {
  if (verdict === 'go' || verdict === 'answer') return true
  const { person, goal } = session
  const cause = { kind: 'hook', reason: `goalguard: ${refusal?.code}` }
  safely('refuse a step', () => {
    if (agent === session.agent) person.putBack(messages.filter(message => !opensRound(message)))
    if (signal.aborted) return
    // A bare refusal would tell the parent that the child declined its task.
    if (agent !== session.agent) return agent.cancel(cause)
    // The driver pauses a goal whose round is cancelled, unless the goal is disarmed by then.
    const withdrawsRound = hasBegun
      ? goal.current()?.activation === 'armed'
      : verdict === 'yield' && messages.some(opensRound)
    if (withdrawsRound) giveWay(session)
    // News of one job, which came during the hold, must not wait until all the others have ended.
    else if (verdict === 'void' && WAITS.includes(goal.held?.code ?? ''))
      person.rewake({ matters: each => fromPerson(each) || isNews(each) })
    // A person's own refused message stays in the inbox, since it would only be refused again.
    else if (verdict !== 'refuse' || !person.inTurn) person.rewake()
    if (hasBegun) agent.cancel(cause, { keepInbox: true })
  })()
  return false
}

/** Withdraws the round until the person's turn has begun. The driver then offers the same round again. @param {Session} session */
function giveWay({ person, goal }) {
  goal.disarm()
  const { revision } = goal.current()
  person.rewake({ after: () => goal.current()?.revision === revision && goal.rearm() })
}
