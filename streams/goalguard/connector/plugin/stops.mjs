// Why a session is stopped, who did it and what ends it. The chip, `/guard`, the rows and standard error all print
// what `statusOf` returns. It is worked out from the step's state each time, so it cannot outlive its cause. Pure.
import { AUTO_RESUMED_PAUSES } from './constants.mjs'
import { counted, plural } from './figures.mjs'
import { inForce } from './stretch.mjs'

/**
 * @typedef {import('./protocol.mjs').Decision} Decision
 * @typedef {import('./gates.mjs').Gates} Gates
 * @typedef {object} Status
 * @property {'broken' | 'waiting' | 'paused' | 'blocked' | 'refused' | 'stopped' | 'failed' | 'complete' | 'running' | 'idle'} state
 *   `refused` is a turn that was ended. Under `stopped`, a message still gets an answer with no tools.
 * @property {string} [code]
 * @property {string} message The session's log may hold this, and the harness may upload that.
 * @property {string} [detail] Who did it and why, or a team's spend. Only the chip shows it.
 * @property {'release' | 'room' | 'person' | 'resume' | 'continue'} [ends] What ends it, unless it ends by itself: the
 *   release of a halt, room in a budget, a message, `/goal resume` or `/guard continue`.
 */

const BY_ITSELF = 'Work goes on by itself when the guard is back.'
/** The guard lifts its own block of these. @type {Record<string, { ends: Status['ends'], over: string }>} */
const SHARED = {
  halted: { ends: 'release', over: 'The halt that blocked this goal has been lifted.' },
  'shared-budget': { ends: 'room', over: 'The shared budget that blocked this goal has room again.' },
}
const NEEDS_RESUME = 'This goal will need your resume, as it was changed or the harness restarted since its block.'

/** @type {Decision} */
export const SLOW_GUARD = {
  action: 'pause',
  code: 'out-of-contact',
  message: 'The guard is slow to answer, and this call needs its word. This turn goes on when it answers.',
}
export const COUNTS_LOST = offline(`this host's file of the session's counts is damaged. ${BY_ITSELF}`)

/**
 * The first is the session's state. Any others are further causes that hold, or would stop its next call.
 * @param {Gates} gates
 * @returns {Status[]}
 */
export function statusOf(gates) {
  const { refusal, requests, keeper, seen } = gates
  const { goal } = seen.level
  const wait = [...requests.values()].find(request => request.wait)?.wait
  const ofGoal = goal && (goal.held || goal.phase === 'blocked') ? goalStop(gates, goal) : undefined
  const causes = ofGoal ? [ofGoal] : []
  const isNew = (/** @type {{ code: string }} */ { code }) => causes.every(cause => cause.code !== code)
  if (wait && isNew(wait))
    causes.push({ ...wait, state: 'waiting', ends: wait.code === 'polling' ? 'continue' : undefined })
  // That a budget bears no more answers is news even for a goal that it has blocked.
  if (refusal && !goal?.armed && (isNew(refusal) || refusal.action === 'deny'))
    causes.push({
      ...refusal,
      state: refusal.answered ? 'stopped' : 'refused',
      ends: SHARED[refusal.code]?.ends ?? 'person',
    })
  if (goal && !ofGoal) causes.push(goalState(gates, goal))
  if (keeper.stop && keeper.stop.ends !== 'person' && isNew(keeper.stop))
    causes.push({ ...keeper.stop, state: 'stopped' })
  const idle = 'This session has no goal. Limits bind the work that follows each message.'
  if (!causes.length) return [{ state: seen.level.busy ? 'running' : 'idle', message: idle }]
  return causes.map(cause => ({ ...cause, message: sentence(cause.message) }))
}

/** A decision's message without its prefix. A policy key that begins it keeps its spelling. @param {string} message */
function sentence(message) {
  return message
    .replace(/^goalguard: (the|this|an?|other) /, (_, word) => `${word[0].toUpperCase()}${word.slice(1)} `)
    .replace(/^goalguard: /, '')
}

/** A goal that is blocked, or that goalguard has paused. @param {Gates} gates @param {import('./protocol.mjs').Goal} goal @returns {Status} */
function goalStop({ seen, keeper }, { held, phase, code: blockedAs }) {
  const code = held ?? blockedAs ?? ''
  const words = { code, message: seen.goalStop?.message ?? '', detail: seen.goalStop?.detail }
  if (phase === 'paused' && !AUTO_RESUMED_PAUSES.includes(code)) return { ...words, state: 'paused', ends: 'resume' }
  if (phase === 'paused') {
    // Offline, a resume renews the rounds and the limits, but gives no share of a budget and lifts no halt.
    const lack = code === 'out-of-contact' ? keeper.callLack({ clock: seen.clock })?.cause : undefined
    const skippable = code !== 'budget-wait' && (lack === undefined || lack === 'limit')
    return { ...words, state: 'waiting', ends: skippable ? 'continue' : undefined }
  }
  const shared = SHARED[code]
  const { stop } = keeper
  // The guard's latest words have the latest figures.
  if (shared && stop?.code === code)
    return { ...stop, message: held ? stop.message : `${stop.message} ${NEEDS_RESUME}`, state: 'blocked' }
  if (held || !shared) return { ...words, state: 'blocked', ends: shared?.ends ?? 'resume' }
  const message =
    keeper.answered && !stop ? `${shared.over} /goal resume starts it again.` : `${words.message} ${NEEDS_RESUME}`
  return { code, message, state: 'blocked', ends: 'resume' }
}

/** @param {Status['state']} state @param {string} code @param {string} why @returns {Status} */
function resumable(state, code, why) {
  return { state, code, message: `${why} /goal resume starts it again.`, ends: 'resume' }
}

/** Any other goal. @param {Gates} gates @param {import('./protocol.mjs').Goal} goal @returns {Status} */
function goalState({ seen, keeper, channel }, { phase, armed, rounds, takenOver }) {
  const { failure, children, waitsForChildren } = seen.level
  if (phase === 'paused' && !takenOver && channel.standing?.code === 'operator-pause')
    return resumable('paused', 'operator-pause', 'An operator paused this goal before the restart.')
  if (phase === 'paused')
    return resumable('paused', 'by-person', 'The goal stays paused, and goalguard will not resume it.')
  if (phase === 'complete' && keeper.allowance.quiescence && seen.unreadRuns) {
    const runs = seen.unreadRuns === 1 ? '1 subagent run was' : `${seen.unreadRuns} subagent runs were`
    return { state: 'complete', code: 'completion-bypassed', message: `The goal was completed before ${runs} read.` }
  }
  if (phase === 'complete') return { state: 'complete', message: 'The goal is complete.' }
  if (failure) {
    const named = failure.status ? `${failure.code}, HTTP ${failure.status}` : failure.code
    const code = failure.code.toLowerCase().replaceAll('_', '-')
    return resumable('failed', code, `A turn ended in an error (${named}), which stops the goal.`)
  }
  if (!armed)
    return resumable('paused', 'disarmed', 'The harness stopped the goal, as it does at a restart or an error.')
  if (waitsForChildren) {
    const message = `The next round starts after ${plural(children.length, 'subagent')}.`
    return { state: 'waiting', code: 'subagents-pending', message }
  }
  return { state: 'running', message: `${plural(rounds, 'round')} so far.` }
}

/**
 * What the connector says when the allowance does not cover a round or a call, and the guard has not been heard.
 * @param {Gates} gates
 * @param {import('./offline.mjs').Lack} lack
 * @param {boolean} attended The call was for a person's own message.
 * @returns {Decision}
 */
export function offlineStop({ keeper, seen }, { cause, key }, attended) {
  const { briefing, allowance } = keeper
  if (key) {
    const { code, unit } = briefing.counting[key]
    const size = counted(keeper.sizeOf(key), unit)
    const limit = keeper.isUnbriefed
      ? `${size}, the most for a host that has not had its limits yet`
      : `${key}, which is ${size}`
    if (inForce(seen.level.goal)) return offline(`this goal has reached ${limit}. /goal resume renews it.`)
    const message = `goalguard: the work that you last asked for has reached ${limit}. Your next message starts afresh.`
    return { action: 'block', code, rule: key, message }
  }
  if (cause === 'halted')
    return offline('an operator had halted this host. Work goes on when the guard is back and the halt is lifted.')
  if (cause === 'stopped')
    return offline(`it had stopped this session (${keeper.stop?.code}). A message of yours lifts that.`)
  if (cause === 'contact') {
    const again = `/goal resume lets it run up to ${allowance.offlineRounds} more rounds alone.`
    return offline(`this goal has run all the rounds that it may run alone. ${BY_ITSELF} ${again}`)
  }
  if (!attended) return offline(`this session holds no more of a shared budget. ${BY_ITSELF}`)
  const again = "Send your message again when the guard is back, or in the budget's next window."
  return offline(`this host has used up its reserve of a shared budget. ${again}`)
}

/** What the model is told as it nears a limit. @param {Gates['keeper']} keeper @param {{ key: string, left: number }} near */
export function limitWarning(keeper, { key, left }) {
  const { unit } = keeper.briefing.counting[key]
  const figures = `${counted(left, unit)} of ${counted(keeper.sizeOf(key), unit)}${unit === 'tokens' ? ' tokens' : ''}`
  return (
    `goalguard: this work will be stopped at its limit, and has ${figures} left. Finish it within that if you can. ` +
    'If you cannot, leave the files in a working state and write down where it stands, but do not call it complete.'
  )
}

/** @param {string} why @returns {Decision} */
function offline(why) {
  return { action: 'pause', code: 'out-of-contact', message: `The guard cannot be reached, and ${why}` }
}
