// The session's status from `stops.mjs`, with what only the host can add to it: the names of jobs, and its contact.
// The harness may upload the session log, so all here but `detail` is free of what is not this session's own.
import { now } from './clock.mjs'
import { counted, plural, time } from './figures.mjs'
import { WAITS } from './protocol.mjs'
import { statusOf } from './stops.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {import('./stops.mjs').Status} Status
 * @typedef {object} Host The connector as a whole.
 * @property {import('./link.mjs').Link} link
 * @property {string} [harness] Its version.
 * @property {boolean} tested
 * @property {import('./checks.mjs').Failure} [failure] The first check that failed.
 */

/** An answer that takes longer than this is worth a word. */
export const PROMPT_MS = 500
/** A gap shorter than this is a reconnection or a busy moment, and no news. */
const LOST_MS = 3_000
const MAX_NAMED = 5
const MAX_LABEL = 60
const LOOPBACK = /^\w+:\/\/(localhost|127\.[\d.]+|\[::1\])([:/]|$)/i

/** As of the session's latest step. @param {Session | undefined} session @returns {Status[]} */
export function status(session) {
  if (!session) return [{ state: 'idle', message: 'This session is not running.' }]
  if (session.fault) return [{ ...session.fault, state: 'broken', ends: 'continue' }]
  const [first, ...others] = statusOf(session.gates)
  const { held } = session.goal
  const checkInAt = session.channel.standing?.wait?.until
  if (held && WAITS.includes(held.code)) first.message = waitText(session, held)
  else if (first.code === 'subagents-pending' && checkInAt)
    first.message += ` goalguard asks the agent to check on them at ${time(checkInAt)}.`
  return [first, ...others]
}

/** Scripts read this form, after `goalguard: `. @param {Status} shown */
export function firstLine({ state, code, message }) {
  return `${state}${code ? ` (${code})` : ''}. ${message}`
}

/** @param {Session} session @param {import('./goal.mjs').Hold} hold */
function waitText(session, { since, waitMs }) {
  const work = session.gates.keeper.pendingWork()
  if (!work.jobs.length && !work.children.length) return 'The work has ended, and the goal is about to go on.'
  const longest = waitMs ?? session.gates.keeper.allowance.deferMs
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
  if (children.length) names.push(plural(children.length, 'subagent'))
  return new Intl.ListFormat('en').format(names)
}

/** What else the person should know, beside the causes. @param {Session} session @param {Status[]} causes */
export function notes({ person, gates, fault }, causes) {
  if (fault) return []
  const { allowance, stop, counts } = gates.keeper
  const { unreadRuns, level } = gates.seen
  const lines = []
  if (counts.nextLimits?.maxUsd) lines.push(`Your limit for the next goal: ${counted(counts.nextLimits.maxUsd, 'usd')}`)
  if (unreadRuns && allowance.quiescence && level.goal?.phase !== 'complete')
    lines.push(`Subagent runs to finish or be read before the goal can complete: ${unreadRuns}`)
  // With no goal in force, a message starts every limit afresh.
  const limitBinds = causes[0].state === 'blocked' && gates.keeper.callLack(gates.seen)?.cause === 'limit'
  const isRationed = limitBinds || gates.refusal?.answered || (stop && stop.ends !== 'person')
  if (isRationed && gates.refusal?.action !== 'deny') {
    const left = `${gates.answersLeft} of ${allowance.attendedCalls}`
    lines.push(`Until then a message gets an answer, but no tool runs. Model calls left this hour for that: ${left}`)
  }
  // The connector's own row may be written just as a new message arrives.
  const isKept = gates.refusal?.answered === false ? person.waiting : person.stranded && !person.telling
  if (isKept) lines.push('Your message is kept, and goes to the model with the next turn that is allowed.')
  return lines
}

/**
 * Whether the guard can be heard, and if not, why not and what to do.
 * @param {Host} host
 * @param {Session} [session]
 * @returns {{ lost: boolean, title: string, cause: string, text: string }}
 */
export function contact({ link }, session) {
  const failed = link.contact.state === 'failed'
  const silentMs = now() - Math.min(session?.channel.askedAt ?? Infinity, link.downSince ?? Infinity)
  if (link.welcome && !failed && silentMs < PROMPT_MS)
    return { lost: false, title: '', cause: '', text: 'In contact with the guard.' }
  const title = failed || !session || silentMs >= session.line.contactMs ? 'Out of contact' : 'Waiting for the guard'
  const cause = `${link.contact.message ?? silence(link)}${session && !failed ? meanwhile(session) : ''}`
  return { lost: failed || silentMs >= LOST_MS, title, cause, text: `${title}. ${cause}` }
}

/** @param {import('./link.mjs').Link} link */
function silence({ welcome, url }) {
  if (welcome) return 'The gateway answers, but no worker does.'
  if (LOOPBACK.test(url)) return 'There is no connection to the local stack. `goalguard up --detach` starts it.'
  return 'There is no connection to the gateway.'
}

/** @param {Session} session */
function meanwhile({ channel: { standing, keeper }, goal }) {
  const left = keeper.allowance.offlineRounds - keeper.roundsAlone
  const rounds = goal.read()?.armed && left < 10 ** 6 ? ` Alone, the goal may run up to ${left} more rounds.` : ''
  const aged = standing?.gauges.length ? ` The figures are from ${time(Date.now() + standing.at - now())}.` : ''
  return rounds + aged
}

/** @param {Host} host */
export function brokenText({ harness, failure }) {
  return `Harness ${harness ?? 'of unknown version'} failed the check ${failure?.code}: ${failure?.message}.`
}
