// What an allowance permits. The guard worked out its figures; this only compares.

/**
 * @typedef {import('./protocol.mjs').Allowance} Allowance
 * @typedef {import('./protocol.mjs').Bounds} Bounds
 * @typedef {import('./protocol.mjs').Goal} Goal
 * @typedef {{ total: number, inFlight: number, lastCall: number, clock: number }} Reading
 */

/** @type {Bounds} */
const UNBOUNDED = { lastRound: null, mark: null, ceiling: null }

/** For an instance that has never reached its guard: the policy's defaults. @type {Allowance} */
export const FIRST = {
  goal: null,
  bounds: UNBOUNDED,
  fresh: UNBOUNDED,
  share: null,
  shareUntil: 0,
  notices: true,
  offlineRounds: 10,
  attendedCalls: 10,
  deferJobs: true,
  deferChildren: true,
  deferMs: 30 * 60_000,
  jobGraceMs: null,
  repeatedSteps: null,
  quiescence: true,
}

/** @param {Allowance} allowance @returns {Allowance} */
export function withoutShare(allowance) {
  return allowance.share ? { ...allowance, share: 0 } : allowance
}

/** What another session of the instance may take over. @param {Allowance} allowance @returns {Allowance} */
export function inheritable(allowance) {
  return { ...withoutShare(allowance), goal: null, bounds: UNBOUNDED, shareUntil: 0, notices: true }
}

/**
 * Limits bind neither a finished goal nor one that a person paused.
 * @param {Goal | null} goal
 * @returns {goal is Goal}
 */
function isBound(goal) {
  return goal !== null && goal.phase !== 'complete' && (goal.phase !== 'paused' || goal.held !== null)
}

/** @param {Allowance} allowance @param {Goal | null} goal @returns {Bounds} */
function boundsOf(allowance, goal) {
  if (!isBound(goal)) return UNBOUNDED
  return goal.id === allowance.goal ? allowance.bounds : countedFrom(allowance.fresh, goal.baseTokens)
}

/** @param {Bounds} fresh @param {number} base @returns {Bounds} */
function countedFrom({ lastRound, mark, ceiling }, base) {
  return { lastRound, mark: mark === null ? null : base + mark, ceiling: ceiling === null ? null : base + ceiling }
}

/**
 * The allowance after a resume that the guard has not seen. As the guard would, it renews a round limit that is
 * spent, and a token limit if the resume is a person's.
 * @param {Allowance} allowance
 * @param {Goal} goal
 * @param {number} total
 * @returns {Allowance}
 */
export function renewed(allowance, goal, total) {
  const bounds = boundsOf(allowance, goal)
  const { fresh } = allowance
  const lastRound = reached(goal.rounds, bounds.lastRound) ? goal.rounds + (fresh.lastRound ?? 0) : bounds.lastRound
  const tokens = goal.resumed?.by === 'person' && reached(total, bounds.mark) ? countedFrom(fresh, total) : bounds
  return { ...allowance, goal: goal.id, bounds: { ...tokens, lastRound }, notices: true }
}

/** @param {number} used @param {number | null} bound */
const reached = (used, bound) => bound !== null && used >= bound

/**
 * What the next model call lacks, if anything.
 * @param {Allowance} allowance
 * @param {Goal | null} goal
 * @param {Reading} meter
 * @returns {'tokens' | 'share' | undefined}
 */
export function callLacks(allowance, goal, meter) {
  if (reached(meter.total, boundsOf(allowance, goal).ceiling)) return 'tokens'
  if (allowance.share === null) return
  const need = meter.total + (meter.inFlight + 1) * Math.max(meter.lastCall, 1)
  if (need > allowance.share || meter.clock >= allowance.shareUntil) return 'share'
}

/**
 * What the next round lacks when there is no guard to ask.
 * @param {Allowance} allowance
 * @param {Goal} goal
 * @param {Reading} meter
 * @param {number} roundsAlone Since the guard or a person was last heard.
 * @returns {'contact' | 'rounds' | 'tokens' | 'share' | undefined}
 */
export function roundLacks(allowance, goal, meter, roundsAlone) {
  const { lastRound, mark } = boundsOf(allowance, goal)
  if (reached(goal.rounds, lastRound)) return 'rounds'
  if (reached(meter.total, mark)) return 'tokens'
  return callLacks(allowance, goal, meter) ?? (roundsAlone >= allowance.offlineRounds ? 'contact' : undefined)
}

/**
 * Whether a turn with no person and no round in it may start.
 * @param {Allowance} allowance
 * @param {Goal | null} goal
 */
export function allowsNotices(allowance, goal) {
  return allowance.notices || !isBound(goal) || goal.id !== allowance.goal
}

const LACKS = {
  contact: 'this goal has run all the rounds that it may run alone',
  rounds: 'this goal has reached its round limit',
  tokens: 'this goal has reached its token or dollar limit',
  share: 'this session holds no more of a shared budget, or is under a halt',
}

/** The connector's own pause. @param {keyof LACKS} lacks @returns {import('./protocol.mjs').Decision} */
export function outOfContact(lacks) {
  return { action: 'pause', code: 'out-of-contact', message: `The guard cannot be reached, and ${LACKS[lacks]}.` }
}
