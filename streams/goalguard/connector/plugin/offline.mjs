// The limits' counts, and whether the allowance covers a call or a round, for `gates.mjs`.
// It has no clock and does no I/O.
// goalguard/client/offline.py is its twin, and both pass schemas/json/cases/offline.json.
//
// Theory of operation
// ===================
//
// Every answer of the guard carries an allowance: what is left of each limit, and the session's share of the budgets.
// An AllowanceKeeper holds the latest one, and keeps it true until the next by following the session's own reports:
//
//   note(report)   adds the report's new rounds, tokens, dollars and time to each limit's count, and starts a count
//                  afresh where the guard will: at a person's message, a new goal or a resume
//   hear(answer)   replaces each count with the guard's, plus whatever was counted after the report that it answers
//
// So online the guard corrects the counts, and offline the host continues from the guard's last ones. A model
// call is checked against them with no network:
//
//                     covered                         go
//   a model call ---> only calls in flight lack room  wait for them to end
//                     not covered, in contact         ask the guard, whose answer also corrects the counts
//                     not covered, alone              refuse; a subagent waits for contact instead
//                     not covered, a person's turn    draw on the budgets' reserve, or answer with no tools
//
// These always hold:
//
// * Only a person or an operator starts the count of a limit on calls afresh. Nothing that the model does can.
// * An answer to a report from before such a restart does not bring the old count back.
// * A call starts only while the count, with the calls in flight, is under the limit and its overrun. So work ends
//   within one call of that.
//
// For example, with maxUsd at $25, an overrun of 10% and calls of $10:
//
//   hear   answer to report 3, $25 left          the count is $0
//          contact is lost
//   note   reports 4, 5 and 6, with a call each  $10, $20, $30; the fourth call is refused
//   note   report 7, a person resumed the goal   $0
//   hear   a late answer to report 6, -$5 left   still $0, as it is from before the resume
//
// Dollars are microdollars here, since picodollars would soon pass what a double holds exactly.
import { TIMED_PAUSES, WORK_PAUSES } from './constants.mjs'
import { PICOS_PER_MICRO, ratesOf } from './prices.mjs'
import * as stretch from './stretch.mjs'

/**
 * @typedef {import('./protocol.mjs').Allowance} Allowance
 * @typedef {import('./protocol.mjs').Briefing} Briefing
 * @typedef {import('./protocol.mjs').Goal} Goal
 * @typedef {import('./stretch.mjs').Level} Level
 * @typedef {{ rounds: number, tokens: number, usd: number, ms: number }} Totals
 * @typedef {{ cause: 'halted' | 'limit' | 'crowded' | 'share' | 'stopped' | 'contact', key?: string }} Lack
 *   Why the allowance does not cover a call or a round. `key` names the limit.
 * @typedef {'go' | 'reserve' | 'attended' | 'ask' | 'wait' | 'refuse'} CallVerdict
 */

/**
 * The part of a keeper that outlives its process.
 * @typedef {object} Counts
 * @property {string | null} goal
 * @property {number} rounds That the goal had started.
 * @property {Record<string, number>} used By policy key. A limit that does not apply yet has none.
 * @property {Record<string, number> | null} setAside A paused goal's own counts, while a person's messages have theirs.
 * @property {Record<string, number>} [limits] The goal's own, by policy key. They bind where they are the lower.
 * @property {Record<string, number>} [nextLimits] Those that the next goal will have.
 * @property {string[]} [warned] The limits that are nearly used up, and that the model has been told of.
 */

/**
 * A model call that waits at the gate.
 * @typedef {object} Call
 * @property {number} clock
 * @property {number} [inFlight]
 * @property {number[]} [sizes] The tokens of those in flight, as estimated from their requests.
 * @property {boolean} [root]
 * @property {boolean} [attended] Its turn has a person's message in it.
 * @property {boolean} [alone] The guard cannot be reached.
 * @property {boolean} [impatient] That person has waited for as long as they may.
 * @property {string} [decision] The guard's action, if it was asked and has answered.
 * @property {boolean} [reserveFits]
 * @property {number} [attendedLeft] This hour.
 */

const MAX_UNANSWERED = 64
const WARNING_PERCENT = 80
/** @type {Totals} */
const NOTHING = { rounds: 0, tokens: 0, usd: 0, ms: 0 }

/** One session's allowance, kept true between answers by following the session's own reports. */
export class AllowanceKeeper {
  /** What has been counted since the connector attached. */
  totals = NOTHING
  lastCall = NOTHING
  /** @type {{ seq: number, serial: number } | undefined} */
  answered
  roundsAlone = 0
  /** @type {Level | undefined} */
  #report
  /** By the seq of each report that may yet be answered. @type {Map<number, Totals>} */
  #totalsAt = new Map()
  #restartedSeq = 0
  #idleSeq = 0
  #overrunEnded = false
  /** With what it would have cost had it missed the cache. */
  #largestCall = NOTHING
  /** The highest of the models used. */
  #inputRate = 0
  /** The latest call was a model's first, and its price was not known yet. The guard is about to correct the cost. */
  #priceIsGuessed = false
  #totalsAtMessage = NOTHING
  /** @type {import('./protocol.mjs').Round | undefined} */
  #lastRound
  #waitingSince = 0
  /** How long the guard's latest pause is to last, if only time ends it. */
  #timedWaitMs = 0
  /** Work that outlasted a wait. @type {string[]} */
  #overdue = []
  #overdueRound = -1

  /** @param {Briefing} briefing @param {Counts} [counts] */
  constructor(briefing, counts = { goal: null, rounds: 0, used: {}, setAside: null }) {
    this.briefing = briefing
    /** @type {Allowance} */
    this.allowance = briefing.allowance
    /** Why the guard would refuse a call, in its own words. */
    this.stop = briefing.stop
    this.counts = counts
  }

  // What it is told

  /** @param {Briefing} briefing */
  brief(briefing) {
    this.briefing = briefing
    // A gateway can tell of a halt even while no worker answers.
    if (this.answered && !briefing.allowance.halted) return
    this.allowance = this.answered ? { ...this.allowance, halted: true } : briefing.allowance
    this.stop = briefing.stop
  }

  /** Follows a report that is being sent. @param {Level} report @param {number} now The time of day, for prices. */
  note(report, now) {
    let before = this.#report ?? this.#first(report)
    if (report.meter !== before.meter) {
      // The host was enrolled anew, and what the new meter holds is counted already.
      before = { ...report, goal: before.goal }
      this.answered = undefined
      this.brief(this.briefing)
      this.#totalsAt.clear()
      this.#restartedSeq = this.#idleSeq = 0
    }
    this.#report = report
    this.#count(before, report, now)
    this.#restartCounts(before, report)
    this.#followWait(before, report)
    const spent = this.#reached('calls', 100, report.clock) !== undefined
    this.#overrunEnded = spent && (this.#overrunEnded || stretch.endsOverrun(before, report))
    if (!report.busy) {
      this.#idleSeq = report.seq
      this.#giveBackShare()
    }
    this.#totalsAt.set(report.seq, this.totals)
    this.#totalsAt.delete(report.seq - MAX_UNANSWERED)
  }

  /**
   * Takes the answer's allowance and the guard's counts.
   * @param {Pick<import('./protocol.mjs').Answer, 'seq' | 'serial' | 'allowance' | 'decision' | 'stop'>} answer
   * @returns {boolean} False if a later answer came first.
   */
  hear({ seq, serial, allowance, decision, stop }) {
    this.roundsAlone = 0
    if (this.answered && (seq - this.answered.seq || serial - this.answered.serial) <= 0) return false
    this.answered = { seq, serial }
    this.allowance = allowance
    this.stop = stop
    if (decision?.action === 'pause') this.#timedWaitMs = Number(decision.figures?.waitMs ?? 0)
    if (seq < this.#idleSeq) this.#giveBackShare()
    const then = this.#totalsAt.get(seq)
    if (seq < this.#restartedSeq) {
      this.#liftGuardsStop()
    } else if (then) {
      this.#overrunEnded = allowance.overrunPercent === 0
      for (const [key, { unit }] of this.#limits()) {
        const left = allowance.bounds[key] ?? null
        if (left !== null) this.counts.used[key] = allowance.fresh[key] - left + this.totals[unit] - then[unit]
      }
    }
    return true
  }

  /** Sets the unfinished goal's own limits, or else the next goal's. @param {Counts['limits']} limits @param {Goal | null} goal */
  setLimits(limits, goal) {
    this.counts[goal && goal.phase !== 'complete' ? 'limits' : 'nextLimits'] = limits
  }

  /**
   * A limit on calls that is nearly used up. Each is returned once, until it is renewed or raised.
   * @param {number} clock
   * @returns {{ key: string, left: number } | undefined}
   */
  takeWarning(clock) {
    if (this.#priceIsGuessed) return undefined
    const near = this.#allReached('calls', WARNING_PERCENT, clock)
    const warned = (this.counts.warned ?? []).filter(key => near.some(limit => limit.key === key))
    const news = near.find(({ key }) => !warned.includes(key))
    this.counts.warned = news ? [...warned, news.key] : warned
    return news
  }

  // What it is asked

  /** The whole of a limit, which is Infinity if it is off. @param {string} key */
  sizeOf(key) {
    return Math.min(this.allowance.fresh[key] ?? Infinity, this.#report?.limits?.[key] ?? Infinity)
  }

  get hasBudgets() {
    return Object.keys(this.briefing.reserves).length > 0
  }

  /** The host has never had its limits, and goes by the small ones that the connector ships with. */
  get isUnbriefed() {
    return this.briefing.at === 0
  }

  /** The counts that a report carries: those of the limits that are on. @returns {Record<string, number>} */
  get used() {
    const on = Object.entries(this.counts.used).filter(([key]) => key in this.allowance.fresh)
    return Object.fromEntries(on.map(([key, used]) => [key, Math.min(Math.max(used, 0), Number.MAX_SAFE_INTEGER)]))
  }

  /** @param {Call} call @returns {CallVerdict} */
  decideCall(call) {
    const { root = true, attended, alone, impatient, decision } = call
    const lack = this.callLack(call)
    const unanswered = alone || (impatient && !decision)
    // Until the guard has answered once, it may know of spend that this host does not.
    if (!lack) return this.answered || unanswered ? 'go' : 'ask'
    if (attended) {
      if (lack.cause === 'share' && unanswered && call.reserveFits) return 'reserve'
      const turnedDown = unanswered || decision === 'block'
      if (turnedDown && this.#mayDrawAttendedCall(lack, call)) return 'attended'
    }
    if (decision === 'block') return 'refuse'
    if (lack.cause === 'crowded') return 'wait'
    // A root can be resumed, but a refused child is gone for good. So a child waits for contact.
    if (alone) return root ? 'refuse' : 'wait'
    return 'ask'
  }

  /** @param {Call} call @returns {Lack | undefined} */
  callLack({ clock, inFlight = 0, sizes = [] }) {
    const { halted, overrunPercent, share, shareUntil } = this.allowance
    if (halted) return { cause: 'halted' }
    const overrun = this.#overrunEnded ? 0 : overrunPercent
    if (overrun !== null) {
      const spent = this.#reached('calls', 100 + overrun, clock)
      if (spent) return { cause: 'limit', key: spent }
      const crowded = inFlight > 0 && this.#reached('calls', 100 + overrun, clock, this.#inFlight(inFlight, sizes))
      if (crowded) return { cause: 'crowded', key: crowded }
    }
    if (share === null) return undefined
    const total = sum(Object.values(this.#report?.usage ?? {}).flat())
    const need = (inFlight + 1) * Math.max(this.#report?.lastCall ?? 0, 1)
    if (total + need <= share && clock < shareUntil) return undefined
    return { cause: this.stop?.ends === 'person' ? 'stopped' : 'share' }
  }

  /**
   * For a round gate that the guard has not answered. If the round starts, add it to `roundsAlone`.
   * @param {number} clock
   * @returns {{ code: string, lack?: Lack }} The code of the pause, or `ok`.
   */
  decideRoundAlone(clock, inFlight = 0) {
    const key = this.#reached(undefined, 100, clock)
    /** @type {Lack | undefined} */
    let lack = key ? { cause: 'limit', key } : this.callLack({ clock, inFlight })
    if (lack?.cause === 'crowded') lack = undefined // the round's first call will wait for the others
    if (!lack && this.roundsAlone >= this.allowance.offlineRounds) lack = { cause: 'contact' }
    if (lack) return { code: 'out-of-contact', lack }
    const idled = this.#lastRound?.calls === 0 && this.#lastRound.number > this.#overdueRound
    const { jobs, children } = this.pendingWork(idled ? [] : this.#overdue)
    if (jobs.length) return { code: 'jobs-pending' }
    return { code: children.length ? 'subagents-pending' : 'ok' }
  }

  /**
   * Out of contact, nobody else will end a wait.
   * @param {number} clock
   * @returns {string | undefined} The code with which to resume the goal, if it is time.
   */
  endOfWait(clock) {
    const goal = this.#report?.goal
    const waited = clock - this.#waitingSince
    if (waitsForTime(goal)) return waited >= this.#timedWaitMs ? 'wait-over' : undefined
    if (!waitsForWork(goal)) return undefined
    const { deferMs, jobGraceMs } = this.allowance
    const { jobs, children } = this.pendingWork(this.#overdue)
    // A goal that has other work to do waits only a short while for a job.
    const graced = !children.length && this.#lastRound?.calls !== 0
    if (waited >= Math.min(deferMs ?? Infinity, (graced ? jobGraceMs : null) ?? Infinity)) return 'defer-deadline'
    return jobs.length || children.length ? undefined : 'work-settled'
  }

  /** Whether a turn with no person and no round in it may start. @param {Goal | null} goal */
  allowsNotices(goal) {
    return this.allowance.notices || !stretch.inForce(goal) || goal?.id !== this.allowance.goal
  }

  /** The jobs and children that a goal would wait for. @param {string[]} but */
  pendingWork(but = []) {
    const { jobs = [], children = [], waived = [] } = this.#report ?? {}
    const counts = (/** @type {string} */ id) => !but.includes(id) && !waived.some(other => other === id)
    return {
      jobs: this.allowance.deferJobs ? jobs.filter(counts) : [],
      children: this.allowance.deferChildren ? children.filter(counts) : [],
    }
  }

  // Counting

  #limits() {
    return Object.entries(this.briefing.counting)
  }

  /**
   * What stands for the report before the first: nothing spent, and the goal that the counts were kept for.
   * @param {Level} report
   * @returns {Level}
   */
  #first(report) {
    const { goal } = report
    const known = goal && goal.id === this.counts.goal ? { ...goal, rounds: this.counts.rounds, resumed: null } : null
    return { ...report, goal: known, usage: {}, messages: 0, acts: 0, busy: false }
  }

  /** @param {Level} before @param {Level} report @param {number} now */
  #count(before, report, now) {
    let tokens = 0
    let picos = 0
    let picosUncached = 0
    for (const [model, total] of Object.entries(report.usage)) {
      const more = total.map((count, bucket) => count - (before.usage[model]?.[bucket] ?? 0))
      if (!more.some(Boolean)) continue
      const rates = ratesOf(this.briefing, model, report.lastInput || report.lastCall, now)
      this.#priceIsGuessed = rates === this.briefing.fallback && !before.usage[model]
      tokens += sum(more)
      picos += sum(more.map((count, bucket) => count * rates[bucket]))
      const inputRate = Math.max(rates[0], rates[3])
      picosUncached += (sum(more) - more[1]) * inputRate + more[1] * rates[1]
      this.#inputRate = Math.max(this.#inputRate, inputRate)
    }
    const usd = Math.ceil(picos / PICOS_PER_MICRO)
    if (tokens > 0) {
      const size = Math.min(report.lastCall || tokens, tokens) // one report can bring several calls
      this.lastCall = { ...NOTHING, tokens: size, usd: Math.floor((usd * size) / tokens) }
      const largest = this.#largestCall
      const usdUncached = Math.floor((Math.ceil(picosUncached / PICOS_PER_MICRO) * size) / tokens)
      this.#largestCall = { ...NOTHING, tokens: Math.max(largest.tokens, size), usd: Math.max(largest.usd, usdUncached) }
    }
    const { goal } = report
    const rounds = goal && goal.id === before.goal?.id ? goal.rounds - before.goal.rounds : 0
    const ms = stretch.clockRuns(before) ? report.clock - before.clock - (report.slept ?? 0) + (before.slept ?? 0) : 0

    const more = { rounds, tokens, usd, ms }
    const { counts } = this
    this.totals = plus(this.totals, more)
    counts.goal = goal?.id ?? null
    counts.rounds = goal?.rounds ?? 0
    for (const [key, { unit, restarts }] of this.#limits()) {
      if (restarts === 'message') counts.used[key] ??= 0
      for (const used of [counts.used, counts.setAside]) if (used && key in used) used[key] += more[unit]
    }
  }

  /** @param {Level} before @param {Level} report */
  #restartCounts(before, report) {
    const { counts } = this
    const { goal } = report
    const newGoal = stretch.newGoal(before, report)
    const was = JSON.stringify(counts.used)
    const keysResetByMessage = this.#limits().flatMap(([key, { restarts }]) => (restarts === 'message' ? key : []))
    if (!goal || newGoal) {
      counts.setAside = null
      this.#lastRound = undefined
      this.#overdue = []
      this.#overdueRound = -1
    }
    // A goal's own limits outlast its completion until a person writes, since the model could work on in that turn.
    if (newGoal) Object.assign(counts, { limits: counts.nextLimits, nextLimits: undefined, warned: [] })
    else if (!goal || (goal.phase === 'complete' && stretch.begins(before, report))) counts.limits = undefined
    if (stretch.begins(before, report)) {
      if (goal?.phase === 'paused' && !newGoal)
        counts.setAside ??= Object.fromEntries(keysResetByMessage.map(key => [key, counts.used[key]]))
      for (const key of keysResetByMessage) counts.used[key] = 0
    } else if (counts.setAside && stretch.inForce(goal)) {
      Object.assign(counts.used, counts.setAside)
      counts.setAside = null
    }

    const acted = report.acts > before.acts
    for (const [key, { restarts }] of this.#limits()) {
      if (restarts === 'message') continue
      if (!goal) delete counts.used[key]
      else if (restarts === 'goal' && (newGoal || !(key in counts.used))) counts.used[key] = goal.rounds
      else if (restarts === 'act' && goal.personRound !== null && (newGoal || acted))
        counts.used[key] = goal.rounds - goal.personRound
    }

    const resumed = goal?.resumed
    if (resumed && resumed.by !== 'guard' && (newGoal || resumed.revision !== before.goal?.resumed?.revision)) {
      this.#renew(resumed, report.clock)
      this.allowance = { ...this.allowance, notices: true }
      this.roundsAlone = 0
    }
    if (newGoal) this.roundsAlone = 0
    if (stretch.bringsMessage(before, report)) this.#totalsAtMessage = this.totals
    if (acted || JSON.stringify(counts.used) !== was) {
      this.#restartedSeq = report.seq
      this.#liftGuardsStop()
    }
  }

  /**
   * A resume renews the limit that stopped the goal, and no other. The model cannot renew a limit on calls.
   * @param {import('./protocol.mjs').Resumed} resumed
   * @param {number} clock
   */
  #renew({ by, code }, clock) {
    const key =
      code === 'out-of-contact'
        ? this.#reached(undefined, 100, clock)
        : this.#limits().find(([, counting]) => counting.code === code)?.[0]
    if (key && !(by === 'model' && this.briefing.counting[key].stops === 'calls')) this.counts.used[key] = 0
  }

  /**
   * The first limit of that kind that has reached that part of its size, counting `more` too.
   * @param {'calls' | undefined} kind @param {number} percent @param {number} clock @param {Totals} more
   * @returns {string | undefined}
   */
  #reached(kind, percent, clock, more = NOTHING) {
    return this.#allReached(kind, percent, clock, more)[0]?.key
  }

  /** @param {'calls' | undefined} kind @param {number} percent @param {number} clock @param {Totals} more */
  #allReached(kind, percent, clock, more = NOTHING) {
    const report = this.#report
    const unreported = { ...more, ms: more.ms + (report && stretch.clockRuns(report) ? clock - report.clock : 0) }
    return this.#limits().flatMap(([key, { unit, stops }]) => {
      if (!(key in this.counts.used) || (kind && stops !== kind)) return []
      const used = this.counts.used[key] + unreported[unit]
      const whole = this.sizeOf(key)
      return used * 100 >= whole * percent ? { key, left: Math.max(whole - used, 0) } : []
    })
  }

  /**
   * What the calls in flight come to if none hits the cache. None is taken to be smaller than the largest so far.
   * @param {number} inFlight @param {number[]} sizes
   */
  #inFlight(inFlight, sizes) {
    const largest = this.#largestCall
    const inputRate = largest.tokens ? this.#inputRate : this.briefing.fallback[0]
    const all = Array.from({ length: inFlight }, (_, index) => sizes[index] ?? 0)
    const tokens = sum(all.map(size => Math.max(size, largest.tokens)))
    const usd = sum(all.map(size => Math.max(Math.floor((size * inputRate) / PICOS_PER_MICRO), largest.usd)))
    return { ...NOTHING, tokens, usd }
  }

  /** @param {Lack} lack @param {Call} call */
  #mayDrawAttendedCall(lack, { attendedLeft = 0 }) {
    if (attendedLeft <= 0) return false
    if (!lack.key) return true
    // An answer is allowed only if the limit was already reached when the person wrote, and not by the turn since.
    const atMessage = plus(this.#totalsAtMessage, this.totals, -1)
    return this.#reached('calls', 100, this.#report?.clock ?? 0, atMessage) !== undefined
  }

  // Shares and waits

  /** The guard takes the share back when it reads that the session is idle, whatever it said before. */
  #giveBackShare() {
    if (this.allowance.share) this.allowance = { ...this.allowance, share: 0 }
  }

  /** A person has acted since the guard named its stop. */
  #liftGuardsStop() {
    if (this.stop?.ends !== 'person') return
    this.stop = undefined
    if (!this.hasBudgets) this.allowance = { ...this.allowance, share: null }
  }

  /** @param {Level} before @param {Level} report */
  #followWait(before, { goal, round, clock }) {
    this.#lastRound = round ?? this.#lastRound
    const waited = waitsForWork(before.goal)
    if (waitsForTime(goal) && !waitsForTime(before.goal)) this.#waitingSince = clock
    if (waitsForWork(goal) && !waited) {
      this.#waitingSince = clock
      if (this.#lastRound?.calls === 0) this.#overdue = [] // after an empty round, overdue work is waited for afresh
    } else if (waited && goal?.phase === 'active') {
      const { jobs, children } = this.pendingWork()
      this.#overdue = [...jobs, ...children]
      this.#overdueRound = goal.rounds
    }
  }
}

/**
 * Why the guard's pause, resume or block must not be applied to the goal as it is now.
 * @param {import('./protocol.mjs').Decision} decision
 * @param {Goal | null} goal
 * @returns {'stale' | 'not-held' | undefined}
 */
export function obstacle({ code, goal: judged, revision }, goal) {
  if (!goal || goal.id !== judged || goal.revision !== revision) return 'stale'
  // The guard knows its own pause from before a restart, but may not have heard that a person took it over.
  const vouched = (code.startsWith('operator-') || code === 'restarted') && !goal.takenOver
  return goal.phase !== 'active' && !goal.held && !vouched ? 'not-held' : undefined
}

/** @param {Goal | null | undefined} goal */
const waitsForWork = goal => WORK_PAUSES.includes(goal?.held ?? '')

/** @param {Goal | null | undefined} goal */
const waitsForTime = goal => TIMED_PAUSES.includes(goal?.held ?? '')

/** @param {number[]} numbers */
const sum = numbers => numbers.reduce((total, number) => total + number, 0)

/** @param {Totals} a @param {Totals} b @returns {Totals} */
function plus(a, b, times = 1) {
  return {
    rounds: a.rounds + b.rounds * times,
    tokens: a.tokens + b.tokens * times,
    usd: a.usd + b.usd * times,
    ms: a.ms + b.ms * times,
  }
}
