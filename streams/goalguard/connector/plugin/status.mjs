// Where a session stands, in words, for `/guard` and for the chip.
// The harness may upload the session log, so all here but `detail` is free of what is not this session's own.
import { attendedCallsLeft } from './call-gate.mjs'
import { now } from './clock.mjs'
import { time } from './figures.mjs'
import { DEFERRALS, WAITS } from './protocol.mjs'
import { inForce } from './stretch.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {{ state: string, code?: string, reason: string, detail?: string }} Headline
 *   `detail` may name an operator, their reason or a team's spend.
 * @typedef {object} Host The connector as a whole.
 * @property {import('./link.mjs').Link} link
 * @property {string} [harness] Its version.
 * @property {boolean} tested
 * @property {import('./checks.mjs').Failure} [failure] The first check that failed.
 * @property {string} [notEnrolled] Why the latest attempt to enrol failed.
 */

/** An answer that takes longer than this is worth a word. */
export const PROMPT_MS = 500
/** A gap shorter than this is a reconnection or a busy moment, and no news. */
const LOST_MS = 3_000
export const HALTED = 'An operator has halted this host. Until they lift the halt, no goal or tool runs.'
/** No message lifts these, since they are not this session's own. */
const SHARED_STOPS = ['halted', 'shared-budget']
const MAX_NAMED = 5
const MAX_LABEL = 60
const LOOPBACK = /^\w+:\/\/(localhost|127\.[\d.]+|\[::1\])([:/]|$)/i

/** @param {Session | undefined} session @returns {Headline} */
export function headline(session) {
  if (!session) return { state: 'idle', reason: 'This session is not running.' }
  const [state, code, message, detail] = stateOf(session)
  return { state, code, reason: sentence(message), detail }
}

/** A decision's message without its prefix. A policy key that begins it keeps its spelling. @param {string} message */
function sentence(message) {
  return message
    .replace(/^goalguard: (the|this|an?) /, (_, word) => `${word[0].toUpperCase()}${word.slice(1)} `)
    .replace(/^goalguard: /, '')
}

/** @param {Session} session @returns {[string, string | undefined, string, string?]} As in `Headline`. */
function stateOf(session) {
  const { refusal, channel } = session
  const goal = session.goal.current()
  const { held } = session.goal
  if (held && WAITS.includes(held.code)) return ['waiting', held.code, waitText(session, held)]
  if (held && goal.phase === 'paused')
    return [DEFERRALS.includes(held.code) ? 'waiting' : 'paused', held.code, held.message, held.detail]
  if (goal?.phase === 'blocked')
    return ['blocked', goal.blockedReason.code, goal.blockedReason.message, held?.detail]
  if (refusal?.action === 'pause' && channel.gates.has('call'))
    return ['waiting', refusal.code, refusal.message, refusal.detail]
  if (refusal?.action === 'block' && goal?.activation !== 'armed')
    return ['refused', refusal.code, refusal.message, refusal.detail]
  if (goal?.phase === 'paused' && !session.person.telling && session.standing?.code === 'operator-pause')
    return ['paused', 'operator-pause', 'An operator paused this goal before the restart. /goal resume resumes it.']
  if (goal?.phase === 'paused')
    return ['paused', 'by-person', 'The goal stays paused, and goalguard will not resume it. /goal resume does.']
  if (goal?.phase === 'complete') {
    const unread = channel.allowance.quiescence ? session.runs.pending().length : 0
    if (!unread) return ['complete', undefined, 'The goal is complete.']
    return [
      'complete',
      'completion-bypassed',
      `The goal was completed before ${unread === 1 ? '1 subagent run was' : `${unread} subagent runs were`} read.`,
    ]
  }
  if (!goal) return [session.busy ? 'running' : 'idle', undefined, 'This session has no goal. Limits bind the work that follows each message.']
  const failure = session.failure.read()
  if (failure) {
    const named = failure.status ? `${failure.code}, HTTP ${failure.status}` : failure.code
    const text = `A turn ended in an error (${named}), which stops the goal. /goal resume starts it again.`
    return ['failed', failure.code.toLowerCase().replaceAll('_', '-'), text]
  }
  if (goal.activation !== 'armed')
    return [
      'paused',
      'disarmed',
      'The harness stopped the goal, as it does at a restart or an error. /goal resume starts it again.',
    ]
  const { children } = session.work.read()
  if (children.length && session.agent.status === 'idle') {
    const until = session.standing?.wait?.until
    const checkIn = until ? ` goalguard asks the agent to check on them at ${time(until)}.` : ''
    return [
      'waiting',
      'subagents-pending',
      `The next round starts after ${describe(session, { jobs: [], children })}.${checkIn}`,
    ]
  }
  return ['running', undefined, `${goal.roundsStarted} ${goal.roundsStarted === 1 ? 'round' : 'rounds'} so far.`]
}

/** @param {Session} session @param {import('./goal.mjs').Hold} hold */
function waitText(session, { since, waitMs }) {
  const work = session.channel.keeper.pendingWork()
  if (!work.jobs.length && !work.children.length) return 'The work has ended, and the goal is about to go on.'
  const longest = waitMs ?? session.channel.allowance.deferMs
  const latest = longest === null ? '' : `, or at ${time(Date.now() + since + longest - now())} at the latest`
  return `The goal goes on by itself after ${describe(session, work)}${latest}. /guard continue skips the wait.`
}

/**
 * Labels are command text, which is shown here and never sent.
 * @param {Session} session
 * @param {{ jobs: string[], children: string[] }} work
 */
export function describe(session, { jobs, children }) {
  const labelled = session.work.jobs().filter(job => jobs.includes(job.id))
  const names = labelled.slice(0, MAX_NAMED).map(({ label }) => {
    const line = label.replace(/\s+/g, ' ')
    return `the job "${line.length > MAX_LABEL ? `${line.slice(0, MAX_LABEL).toWellFormed()}…` : line}"`
  })
  if (jobs.length > MAX_NAMED) names.push(`${jobs.length - MAX_NAMED} more jobs`)
  if (children.length) names.push(children.length === 1 ? '1 subagent' : `${children.length} subagents`)
  return new Intl.ListFormat('en').format(names)
}

/** @param {Session} session */
export function notes(session) {
  const { person, channel, refusal } = session
  /** @type {string[]} */
  const lines = []
  // The headline is then about the goal, and would not say why a turn is held or refused.
  const stopped = session.goal.held || session.goal.current()?.phase === 'blocked'
  const { code } = headline(session)
  const holdsTurn = refusal?.action === 'pause' && channel.gates.has('call')
  const hasOwnCause = refusal?.action === 'block' && refusal.code !== code
  if (stopped && refusal && (holdsTurn || hasOwnCause)) lines.push(sentence(refusal.message))
  else if (channel.allowance.halted && code !== 'halted') lines.push(HALTED)
  const unread = session.runs.pending().length
  if (unread && channel.allowance.quiescence && session.goal.current()?.phase !== 'complete')
    lines.push(`Subagent runs to finish or be read before the goal can complete: ${unread}`)
  const left = attendedCallsLeft(session)
  if (left < channel.allowance.attendedCalls || rationsMessages(session)) {
    lines.push(`Model calls left this hour for your own messages: ${left} of ${channel.allowance.attendedCalls}`)
  }
  if (refusal?.action === 'block' && person.waiting)
    lines.push('Your message is kept, and goes to the model with the next turn that is allowed.')
  return lines
}

/**
 * Whether the latest refusal also binds a person's next message, which then gets only `attendedCalls`.
 * @param {Session} session
 */
function rationsMessages({ refusal, channel, meter, goal }) {
  if (refusal?.action !== 'block') return false
  if (SHARED_STOPS.includes(refusal.code)) return true
  // With no goal in force, a message starts every limit afresh.
  return inForce(goal.read()) && channel.keeper.callLack({ clock: meter.clock })?.cause === 'limit'
}

/**
 * Whether the guard can be heard, and if not, why not and what to do.
 * @param {Host} host
 * @param {Session} [session]
 * @returns {{ lost: boolean, title: string, cause: string, text: string }}
 */
export function contact({ link }, session) {
  const silentMs = session?.channel.silentMs ?? 0
  const alone = session?.channel.alone ?? !link.welcome
  if (link.welcome && !alone && silentMs < PROMPT_MS)
    return { lost: false, title: '', cause: '', text: 'In contact with the guard.' }
  const title = alone ? 'Out of contact' : 'Waiting for the guard'
  const why = `${link.refusal ?? silence(link)}${session ? meanwhile(session) : ''}`
  const lost = link.refusal !== undefined || Math.max(silentMs, link.downMs) >= LOST_MS
  return { lost, title, cause: why[0].toUpperCase() + why.slice(1), text: `${title}: ${why}` }
}

/** @param {import('./link.mjs').Link} link */
function silence({ welcome, url }) {
  if (welcome) return 'the gateway answers, but no worker does.'
  if (LOOPBACK.test(url)) return 'no connection to the local stack. `goalguard up --detach` starts it.'
  return 'no connection to the gateway.'
}

/** @param {Session} session */
function meanwhile({ channel, goal, standing }) {
  const left = channel.allowance.offlineRounds - channel.keeper.roundsAlone
  const rounds = goal.read()?.armed && left < 10 ** 6 ? ` Alone, the goal may run up to ${left} more rounds.` : ''
  const aged = standing?.gauges.length ? ` The figures are from ${time(Date.now() + standing.at - now())}.` : ''
  return rounds + aged
}

/** @param {Host} host */
export function brokenText({ harness, failure }) {
  return `Harness ${harness ?? 'of unknown version'} failed the check ${failure?.code}: ${failure?.message}.`
}
