// A stretch is the work that the limits on calls count together: a goal's, or all that follows a person's message.
// The guard reads a report in the same way, in goalguard/guard/activity.py.
import { AUTO_RESUMED_PAUSES } from './constants.mjs'

/**
 * @typedef {import('./protocol.mjs').Goal} Goal
 * @typedef {{ meter: string, seq: number, clock: number, slept?: number, goal: Goal | null, round?: import('./protocol.mjs').Round,
 *   usage: Record<string, number[]>, lastCall: number, lastInput?: number, busy: boolean, jobs: string[],
 *   children: string[], waived: string[], acts: number, messages: number,
 *   limits?: Record<string, number>, waitsForChildren?: boolean }} Level
 *   The parts of a report that the connector itself goes by.
 */

/** Whether the session's work is this goal's: it is unfinished, and no person has paused it. @param {Goal | null} goal */
export function inForce(goal) {
  if (!goal || goal.phase === 'complete') return false
  return goal.phase !== 'paused' || goal.held !== null
}

/** The report's goal, unless the session had it already. @param {Level} before @param {Level} report */
export function newGoal(before, { goal }) {
  return goal?.id === before.goal?.id ? null : goal
}

/** Whether a person's message has begun a turn, or joined one. @param {Level} before @param {Level} report */
export function bringsMessage(before, report) {
  return report.messages > before.messages
}

/**
 * Whether a person has asked for new work. Nothing that the model can do makes this true.
 * @param {Level} before @param {Level} report
 */
export function begins(before, report) {
  const goal = newGoal(before, report)
  if (goal && !goal.byModel) return true
  return bringsMessage(before, report) && !inForce(goal ? before.goal : report.goal)
}

/**
 * Whether the time after this report counts. It does not while a goal stands still until somebody resumes it.
 * @param {Level} report
 */
export function clockRuns({ goal, busy, jobs }) {
  if (!goal || goal.phase === 'complete' || busy || jobs.length) return true
  return AUTO_RESUMED_PAUSES.includes(goal.held ?? '') && goal.held !== 'out-of-contact'
}

/**
 * Only work that is under way when it reaches a limit may overrun it. This tells that such work is over.
 * @param {Level} before @param {Level} report
 */
export function endsOverrun(before, report) {
  const stopped = inForce(report.goal) && report.goal?.phase !== 'active'
  return stopped || !before.busy || !report.busy || bringsMessage(before, report)
}
