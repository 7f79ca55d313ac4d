// `/guard`. The first line is `goalguard: STATE (CODE). REASON`, which scripts read too. The web UI cuts a reply to
// one short line, and lets a person open it only if it has a second: so what matters comes first, and all have two.
import { now } from './clock.mjs'
import { waitsForChildren } from './harness.mjs'
import { DEFERRALS, WAITS } from './protocol.mjs'
import { request, requestNote } from './request.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {{ kind: 'success' | 'error', text: string }} Reply
 */

const REFRESH_MS = 500
const MAX_NAMED = 5
const MAX_LABEL = 60
const GAUGES = new Map([
  ['maxGoalRounds', 'Rounds'],
  ['maxTokens', 'Tokens'],
  ['maxUsd', 'Cost'],
  ['maxUnattendedRounds', 'Rounds since you last typed'],
  ['maxBarrenRounds', 'Rounds in a row with no tool call'],
  ['maxRepeatedRounds', 'Rounds in a row that repeat earlier ones'],
])

/**
 * @param {Session} session
 * @param {string} input
 * @param {AbortSignal} signal
 * @param {string} [doubt]
 * @returns {Promise<Reply>}
 */
export async function guardCommand(session, input, signal, doubt) {
  const word = input.trim().toLowerCase()
  if (word === 'continue') return proceed(session)
  if (/^request\b/.test(word)) return request(session, input.trim().slice('request'.length), signal)
  if (word)
    return {
      kind: 'error',
      text: 'Use /guard, /guard continue or /guard request AMOUNT REASON.\nThey show where this session stands, skip a wait, and ask for more of a budget.',
    }
  // When the connector runs it, the row must describe this very moment.
  const asked = !session.person.telling
  if (asked) await refresh(session, signal)
  const [state, code, reason] = headline(session)
  const sentence = reason
    .replace(/^goalguard: (the|this|an) /, (_, word) => `${word[0].toUpperCase()}${word.slice(1)} `)
    .replace(/^goalguard: /, '')
  const first = `goalguard: ${state}${code ? ` (${code})` : ''}. ${sentence}`
  const details = [...(asked ? gauges(session) : []), ...notes(session), requestNote(session, asked)].filter(Boolean)
  const parts = [first, details.join('\n'), contact(session), doubt && `Warning: ${doubt}`]
  return { kind: 'success', text: parts.filter(Boolean).join('\n\n') }
}

/** @param {Session} session @param {AbortSignal} signal */
async function refresh(session, signal) {
  const { channel } = session
  const began = now()
  channel.heartbeat()
  // An idle session's budget figures come in a second answer, from the ledger.
  const fresh = () =>
    !channel.unanswered &&
    (channel.allowance.share === null || session.busy || channel.answer?.cause.startsWith('lease'))
  while (!fresh() && !channel.alone && now() - began < REFRESH_MS && !signal.aborted) await session.nextChange(signal)
}

/** @param {Session} session @returns {Reply} */
function proceed(session) {
  const code = session.goal.held?.code ?? session.refusal?.code
  const work = session.work.awaited({ deferJobs: true, deferChildren: !waitsForChildren(session.ctx) })
  const names = describe(session, work)
  const waiting = session.goal.held && DEFERRALS.includes(code ?? '')
  if (code === 'budget-wait')
    return {
      kind: 'error',
      text: 'A wait for a shared budget cannot be skipped.\nIt ends when other sessions give back what they hold.',
    }
  if (!waiting && !(work.any && session.goal.read()?.armed)) {
    const { children } = session.work.read()
    const text =
      children.length && waitsForChildren(session.ctx)
        ? 'The harness itself waits for subagents.\nSend a message to go on meanwhile, or to have them stopped.'
        : 'There is no wait to skip.\n/guard shows where this session stands, and /goal resume resumes a stopped goal.'
    return { kind: 'error', text }
  }
  session.proceed()
  const said = ['The goal goes on.', work.any && `goalguard will no longer wait for ${names}.`]
  return { kind: 'success', text: said.filter(Boolean).join('\n') }
}

/** @param {Session} session @returns {[string, string | undefined, string]} */
function headline(session) {
  const { refusal, channel } = session
  const goal = session.goal.current()
  const { held } = session.goal
  if (held && WAITS.includes(held.code)) return ['waiting', held.code, waitText(session, held.since)]
  if (held?.code === 'out-of-contact') {
    const again = held.message.includes('shared budget')
      ? ''
      : ` /goal resume lets it run up to ${channel.allowance.offlineRounds} more rounds alone.`
    return ['waiting', held.code, `${held.message} It goes on by itself when the guard is back.${again}`]
  }
  if (held && goal.phase === 'paused')
    return [DEFERRALS.includes(held.code) ? 'waiting' : 'paused', held.code, held.message]
  if (goal?.phase === 'blocked') return ['blocked', goal.blockedReason.code, goal.blockedReason.message]
  if (refusal?.action === 'pause' && channel.gates.has('call')) return ['waiting', refusal.code, refusal.message]
  if (refusal?.action === 'block' && goal?.activation !== 'armed') return ['refused', refusal.code, refusal.message]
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
  if (!goal) return ['idle', undefined, 'This session has no goal. Budgets and halts still apply to it.']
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

/** @param {Session} session @param {number} since */
function waitText(session, since) {
  const { allowance } = session.channel
  const work = session.work.awaited(allowance)
  if (!work.any) return 'The work has ended, and the goal is about to go on.'
  const latest =
    allowance.deferMs === null ? '' : `, or at ${time(Date.now() + since + allowance.deferMs - now())} at the latest`
  return `The goal goes on by itself after ${describe(session, work)}${latest}. /guard continue skips the wait.`
}

/**
 * Labels are command text, which is shown here and never sent.
 * @param {Session} session
 * @param {{ jobs: string[], children: string[] }} work
 */
function describe(session, { jobs, children }) {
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
function gauges({ standing }) {
  return (standing?.gauges ?? []).map(({ name, unit, used, limit, resetsAt }) => {
    const of = limit === null ? '' : ` of ${amount(limit, unit)}`
    const tokens = unit === 'tokens' && !GAUGES.has(name) ? ' tokens' : ''
    const resets = resetsAt ? `, resets at ${time(resetsAt)}` : ''
    return `${GAUGES.get(name) ?? `Budget ${name}`}: ${amount(used, unit)}${of}${tokens}${resets}`
  })
}

/** @param {number | string} value @param {string} unit */
function amount(value, unit) {
  const number = Number(value)
  if (unit !== 'usd') return number.toLocaleString('en')
  return number.toLocaleString('en', { style: 'currency', currency: 'USD', maximumFractionDigits: number < 1 ? 4 : 2 })
}

/** @param {Session} session */
function notes(session) {
  const { person, channel, refusal } = session
  const lines = []
  // The headline is then about the goal, and would not say why a turn is held.
  const stopped = session.goal.held || session.goal.current()?.phase === 'blocked'
  if (stopped && refusal?.action === 'pause' && channel.gates.has('call')) lines.push(refusal.message)
  if (session.standing?.code === 'halted' && !session.goal.held && !refusal)
    lines.push('An operator has halted this host.')
  const unread = session.runs.pending().length
  if (unread && channel.allowance.quiescence && session.goal.current()?.phase !== 'complete')
    lines.push(`Subagent runs to finish or be read before the goal can complete: ${unread}`)
  const left = person.callsLeft(channel.allowance.attendedCalls)
  if (left < channel.allowance.attendedCalls || refusal?.action === 'block') {
    lines.push(`Model calls left this hour for your own messages: ${left} of ${channel.allowance.attendedCalls}`)
  }
  if (refusal?.action === 'block' && person.waiting)
    lines.push('Your message is kept, and goes to the model with the next turn that is allowed.')
  return lines
}

/** @param {Session} session */
function contact(session) {
  const { channel, standing } = session
  const { link } = channel.line
  if (link.welcome && !channel.alone && channel.silentMs < REFRESH_MS)
    return `In contact with ${link.url} as ${link.welcome.instance}.`
  const left = channel.allowance.offlineRounds - channel.roundsAlone
  const rounds =
    session.goal.read()?.armed && left < 10 ** 6 ? ` Alone, the goal may run up to ${left} more rounds.` : ''
  const aged = standing?.gauges.length ? ` The figures are from ${time(Date.now() + standing.at - now())}.` : ''
  const cause =
    link.refusal ??
    (link.welcome ? `the gateway at ${link.url} answers, but no worker does.` : `no connection to ${link.url}.`)
  return `${channel.alone ? 'Out of contact' : 'Waiting for the guard'}: ${cause}${rounds}${aged}`
}

/** In the host's time zone, with the date unless it is today. @param {number} epochMs */
function time(epochMs) {
  const date = new Date(epochMs)
  const hour = date.toLocaleTimeString('en-GB', { hour: '2-digit', minute: '2-digit', timeZoneName: 'short' })
  if (date.toDateString() === new Date().toDateString()) return hour
  return `${hour} on ${date.toLocaleDateString('en-GB', { day: 'numeric', month: 'short' })}`
}
