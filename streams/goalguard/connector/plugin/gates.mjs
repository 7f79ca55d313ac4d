// The connector's one step: from a session's state and an input, to what must be done. It alone decides whether a
// model call, a round or a completion goes ahead. It has no clock, does no I/O and knows nothing of the harness.
//
// Theory of operation
// ===================
//
// `Gates.step(input)` updates the state and returns effects, which `session.mjs` carries out in order. Every input
// brings what is `seen` at that moment: the time, the session's level, the link, and whether a person is there. Each
// is handled in the same three stages:
//
// 1. Take the input in: a new request, the end of a call, the guard's answer, a timer.
// 2. Report the level if it has changed (`channel.mjs`), which also brings the counts up to date (`offline.mjs`).
// 3. Judge every request that waits. One that must go on waiting notes its next deadline, and the step asks to be
//    woken at the earliest. So nothing polls.
//
// A request is a point at which the harness is held. It waits in one of five states:
//
//   delayed ---> round ---> call ---> answer          completion
//
//   delayed      for a time, because its agent only polls
//   round        for the guard's verdict on the last round. Offline, the counts decide.
//   call         for the allowance to cover it: for calls in flight to end, for the guard, or for room in a budget
//   answer       the call is refused, but a person wrote. It waits for the guard to say that the budgets can bear
//                an answer, in which no tool will run.
//   completion   for the guard to say which subagent runs are unread
//
// It skips the states that do not apply, and leaves with one verdict:
//
//   go       it goes ahead             refuse   it does not           void    it was aborted, or its round is stale
//   answer   it goes, with no tools    yield    it makes way for a person's message, and is offered again
//
// These always hold:
//
// * A call that the allowance covers goes in the step that asks for it, with no network.
// * Only a person's message gets a call that the allowance does not cover. Offline that is paid from the host's
//   reserve of a budget. Otherwise it is an answer with no tools, of which a host has `attendedCalls` an hour.
// * A person waits at most PATIENCE_MS for the guard, unless a budget applies and the guard may still be there:
//   however many hosts ask at once, none can then spend from a budget that the guard has not looked at.
// * Any request can be decided without this step, should it fail: see `failSafe`.
//
// `tests/connector/scenarios/` tells it all as stories, and `stops.mjs` reads from the state why a session is stopped.
import { Channel } from './channel.mjs'
import { AUTO_RESUMED_PAUSES, UNBRIEFED } from './constants.mjs'
import * as draws from './draws.mjs'
import { AllowanceKeeper, obstacle } from './offline.mjs'
import { COUNTS_LOST, SLOW_GUARD, limitWarning, offlineStop } from './stops.mjs'

/**
 * @typedef {import('./protocol.mjs').Decision} Decision
 * @typedef {import('./channel.mjs').Seen} Seen
 * @typedef {'go' | 'answer' | 'refuse' | 'yield' | 'void'} Verdict
 */

/**
 * @typedef {object} Request
 * @property {number} id
 * @property {'step' | 'side-call' | 'search' | 'completion'} kind A side call is a compaction, a title or a review.
 * @property {string} agent
 * @property {boolean} root
 * @property {string} key Names the call until it has ended. A step's is its agent.
 * @property {number} [tokens] The call's size, as estimated from what it will send.
 * @property {boolean} [outsideTurn] No turn waits for this call: it is a title, or `/compact`.
 * @property {boolean} [warnable] The model can be told something with this call.
 * @property {boolean} [notice] The step begins a turn that has no person and no round in it.
 * @property {{ goal: string, revision: number, summary?: import('./protocol.mjs').Round }} [round] That the step opens.
 * @property {Decision} [loop] What the loop rule wants: a block, or a pause of `figures.waitMs`.
 */

/**
 * @typedef {object} Progress
 * @property {'delayed' | 'round' | 'call' | 'answer' | 'completion'} state
 * @property {number} since
 * @property {number} retries How often the guard gave room that another call then took.
 * @property {number} [retryAt]
 * @property {number} [inTheWaySince] Since when a person's message has been behind it.
 * @property {import('./channel.mjs').Gate} [gate]
 * @property {Decision} [wait] Why it waits, if that is worth showing.
 * @property {Decision} [refusal] Why it is refused, or gets no tools.
 * @property {string} [warning] Words for the model.
 * @typedef {Request & Progress} Waiting
 */

/**
 * @typedef {{ type: 'request', request: Request } | { type: 'aborted', id: number } | { type: 'call-ended', key: string }
 *   | { type: 'skip-delay', agent?: string } | { type: 'answer', answer: import('./protocol.mjs').Answer }
 *   | { type: 'briefing', briefing: import('./protocol.mjs').Briefing }
 *   | { type: 'limits', limits?: Record<string, number> }
 *   | { type: 'goal-written', decision: Decision, error: string | null }
 *   | { type: 'changed' | 'settled' | 'heartbeat' | 'tick' }} Input
 *   `changed` may come from inside one of the harness's events. `settled` comes after them, when the goal may be written.
 * @typedef {{ verdict: Verdict, refusal?: Decision, warning?: string }} Outcome
 * @typedef {import('./channel.mjs').Effect | { type: 'release', id: number } & Outcome
 *   | { type: 'write-goal', decision: Decision } | { type: 'draw', draws: draws.Draw[] }
 *   | { type: 'heard', answer: import('./protocol.mjs').Answer } | { type: 'tell', atOnce: boolean }
 *   | { type: 'save', counts: import('./offline.mjs').Counts } | { type: 'wake', at: number }} Effect
 */

/** The promise is a second; the rest is for the harness to start the person's turn. */
export const PATIENCE_MS = 750
/** A person who has waited this long is told why. */
const SLOW_MS = 3_000
/** @type {Decision} */
const ASK_AGAIN = { action: 'allow', code: 'ok', message: '' }
const RETRY_MS = { first: 25, last: 1_000 }

/**
 * The verdict when the connector has failed: a person's message is answered with no tools, and all else stops.
 * @param {Request} request
 * @param {{ personInTurn: boolean, answers: number }} known `answers` counts those that the host gave in the last hour.
 * @returns {Verdict}
 */
export function failSafe({ kind, root, round }, { personInTurn, answers }) {
  const isMessage = kind === 'step' && root && !round && personInTurn
  return isMessage && answers < UNBRIEFED.allowance.attendedCalls ? 'answer' : 'refuse'
}

export class Gates {
  /** Oldest first. @type {Map<number, Waiting>} */
  requests = new Map()
  /** Why the latest call was refused, or `answered` with no tools. @type {Decision & { answered: boolean } | undefined} */
  refusal
  /** As of the latest input. */
  seen = /** @type {Seen} */ ({})
  /** The calls that were admitted and have not ended, by key. @type {Map<string, Request>} */
  #inFlight = new Map()
  /** @type {Effect[]} */
  #effects = []
  #wakeAt = Infinity
  /** What came of the guard's latest decision. @type {{ decision: string, error: string | null } | undefined} */
  #outcome
  /** The count of messages when, offline, a limit refused work that has no goal. @type {number | undefined} */
  #refusedAt
  /** A call was admitted on the budgets' reserve, and the guard has not been heard since. */
  #onReserve = false
  /** The person's message has already spent its patience behind another step. */
  #keptWaiting = false
  /** The count of a person's acts when their message last cut a delay short. */
  #actsHurried = -1
  /** The code with which a failed link blocked the goal. @type {string | undefined} */
  #linkBlock
  #countsLost

  /**
   * @param {{ briefing: import('./protocol.mjs').Briefing, counts?: import('./offline.mjs').Counts | 'damaged',
   *   contactMs: number, headless?: boolean }} start With `headless`, nobody is there to read an answer.
   */
  constructor({ briefing, counts, contactMs, headless = false }) {
    this.#countsLost = counts === 'damaged'
    this.headless = headless
    this.keeper = new AllowanceKeeper(briefing, counts === 'damaged' ? undefined : counts)
    this.channel = new Channel(this.keeper, contactMs, {
      look: () => this.#look(),
      emit: this.#effects.push.bind(this.#effects),
    })
  }

  /** @param {Input} input @param {Seen} seen @returns {Effect[]} */
  step(input, seen) {
    const before = this.keeper.totals
    this.seen = seen
    this.#wakeAt = Infinity
    this.#take(input)
    this.channel.report(input.type)
    this.#keepCounts(before)
    if (input.type === 'settled' || input.type === 'tick') this.#tendGoal()

    const waiting = this.requests.size
    for (const request of this.requests.values()) {
      // What is seen is about to be out of date, and `goal-written` follows at once.
      if (this.#effects.some(({ type }) => type === 'write-goal')) break
      this.#release(request, this.#judge(request))
    }
    this.channel.closeAllBut([...this.requests.values()].map(({ gate }) => gate))
    // The session may have been busy only with a request, and a refusal made offline is part of the level.
    if (this.requests.size < waiting && (!seen.level.busy || this.refusal)) this.channel.report()
    return [...this.#effects.splice(0), { type: 'wake', at: this.#wakeAt }]
  }

  /** Whether the reply to the latest call may run tools. */
  get toolsMayRun() {
    return !this.keeper.allowance.halted && !this.refusal?.answered
  }

  /** The answers with no tools that the host may still give this hour. */
  get answersLeft() {
    const given = draws.answersInLastHour(this.seen.draws(), this.seen.timeOfDay)
    return this.headless ? 0 : Math.max(this.keeper.allowance.attendedCalls - given, 0)
  }

  // Inputs

  /** @param {Input} input */
  #take(input) {
    switch (input.type) {
      case 'request': {
        const { request } = input
        const state = request.kind === 'completion' ? 'completion' : 'delayed'
        this.#inFlight.delete(request.key)
        this.requests.set(request.id, { ...request, state, since: this.seen.now, retries: 0 })
        break
      }
      case 'aborted':
        this.#release(this.requests.get(input.id), 'void')
        break
      case 'call-ended':
        this.#inFlight.delete(input.key)
        break
      case 'skip-delay':
        for (const request of this.requests.values())
          if ((input.agent ?? request.agent) === request.agent) delete request.loop
        break
      case 'limits':
        this.keeper.setLimits(input.limits, this.seen.level.goal)
        if (!this.#countsLost) this.#effects.push({ type: 'save', counts: this.keeper.counts })
        break
      case 'briefing':
        this.keeper.brief(input.briefing)
        break
      case 'answer':
        this.#hear(input.answer)
        break
      case 'goal-written':
        this.#goalWritten(input.decision, input.error)
    }
  }

  /** @param {import('./protocol.mjs').Answer} answer */
  #hear(answer) {
    const { seen, keeper } = this
    const control = this.channel.answer?.control
    this.#onReserve = false
    if (!this.channel.accept(answer, seen.now) || seen.level.ended) return
    this.#countsLost = false
    this.#effects.push({ type: 'heard', answer })
    this.#draw(draws.ofUnspent(answer.allowance.unspent, keeper.briefing, seen))
    // The cause is over once the guard no longer names one, and an operator's act may have changed it.
    const isOver = (!keeper.stop || answer.control !== control) && seen.link.state !== 'failed'
    const outlastsCause = this.refusal?.code === 'repeating' || (this.refusal?.answered && seen.personInTurn)
    if (isOver && !outlastsCause) this.refusal = undefined

    // A person has renewed the limit since the guard refused the call, so the call asks again if it still must.
    const isOutdated = answer.stop && !keeper.stop && this.channel.gate(answer.gate)?.kind === 'call'
    const decision = isOutdated ? ASK_AGAIN : answer.decision
    if (!decision || !this.channel.deliver(answer.gate, decision) || !decision.goal) return
    if (['allow', 'deny'].includes(decision.action) || this.#outcome?.decision === decision.id) return
    // The connector has made a stop for repeated steps itself, and the guard only puts it on record.
    const madeAlready = decision.rule === 'maxRepeatedSteps' && decision.action === 'block'
    const error = madeAlready ? null : (obstacle(decision, seen.level.goal) ?? null)
    if (madeAlready || error) this.#outcome = { decision: `${decision.id}`, error }
    else this.#effects.push({ type: 'write-goal', decision })
  }

  /** @param {Decision} decision @param {string | null} error */
  #goalWritten({ id, action, code }, error) {
    if (id) this.#outcome = { decision: id, error }
    if (!error && (action !== 'resume' || code === 'restarted')) this.#effects.push({ type: 'tell', atOnce: false })
  }

  /** What nobody else will do for the goal while the guard cannot. */
  #tendGoal() {
    const { link, level, clock } = this.seen
    const held = level.goal?.held ?? ''
    if (!held || level.ended) return
    if (link.state === 'failed' && AUTO_RESUMED_PAUSES.includes(held)) return this.#writeGoal(this.#linkStop())
    let code = link.state === 'up' && held === this.#linkBlock ? 'contact-restored' : undefined
    if (this.#isOffline()) code = this.keeper.endOfWait(clock)
    if (code) this.#writeGoal({ action: 'resume', code, message: '' })
  }

  // The states of a request. Each returns its verdict, or nothing while it waits.

  /** @param {Waiting} request @returns {Verdict | undefined} */
  #judge(request) {
    const { level, link, personInTurn } = this.seen
    if (level.ended) return 'go'
    if (request.state === 'completion') return this.#completion(request)
    // Nothing that this host spent would ever be booked.
    const hasPerson = request.outsideTurn || (personInTurn && !this.headless)
    // It is jobs whose identities expire, and a job's prompt looks like a person's message.
    const mayWork = hasPerson && link.code !== 'identity-expired'
    if (link.state === 'failed' && !mayWork) return this.#refuseOffline(request, this.#linkStop())
    if (request.state === 'delayed') return this.#delayed(request)
    if (request.state === 'round') return this.#round(request)
    return request.state === 'call' ? this.#call(request) : this.#answer(request)
  }

  /** @param {Waiting} request @param {Waiting['state']} state */
  #enter(request, state) {
    Object.assign(request, { state, gate: undefined, wait: undefined })
    return this.#judge(request)
  }

  /** @param {Waiting} request @returns {Verdict | undefined} */
  #delayed(request) {
    const { loop } = request
    const { level, personWaiting, now } = this.seen
    if (loop?.action === 'block') {
      this.#writeGoal(loop, level.goal?.phase !== 'blocked')
      return this.#refuse(request, loop)
    }
    request.wait = request.root ? loop : undefined
    // A queued message stays in the inbox until the turn ends. It cuts one delay short, and not all that follow.
    const isHurried = request.root && personWaiting && level.acts !== this.#actsHurried
    if (loop && !isHurried && !this.#isTime(request.since + Number(loop.figures?.waitMs))) return undefined
    if (isHurried) this.#actsHurried = level.acts
    if (request.notice && !this.keeper.allowsNotices(level.goal)) return 'refuse'
    request.since = now
    if (this.#keptWaiting && this.#isAttended(request)) {
      this.#keptWaiting = false
      request.since -= PATIENCE_MS
    }
    return this.#enter(request, request.round ? 'round' : 'call')
  }

  /** @param {Waiting} request @returns {Verdict | undefined} */
  #round(request) {
    // A pause or a block is written to the goal as it arrives, which makes the round stale.
    const interruption = this.#interruption(request)
    if (interruption) return interruption
    const { decision } = this.#ask(request, 'round')
    if (decision && decision.action !== 'allow') return 'refuse'
    request.warning = decision?.message
    if (decision) return this.#enter(request, 'call')
    if (!this.#isOffline()) return undefined

    const { code, lack } = this.keeper.decideRoundAlone(this.seen.clock, this.#inFlight.size)
    if (code !== 'ok') {
      this.#writeGoal(lack ? offlineStop(this, lack, false) : { action: 'pause', code, message: '' })
      return 'void'
    }
    this.keeper.roundsAlone += 1
    return this.#enter(request, 'call')
  }

  /** @param {Waiting} request @returns {Verdict | undefined} */
  #call(request) {
    const decision = request.gate?.decision
    const call = this.#describe(request)
    const lack = this.keeper.callLack(call)
    const verdict = this.keeper.decideCall(call)
    const stop = lack && call.alone ? offlineStop(this, lack, this.#isAttended(request)) : undefined
    if (this.#countsLost && call.alone && !call.attended) return this.#refuseOffline(request, COUNTS_LOST)
    if (!this.#isStale(request)) {
      this.#onReserve ||= verdict === 'reserve'
      if (verdict === 'go' || verdict === 'reserve') return 'go'
      if (verdict === 'attended' && lack) {
        request.refusal = decision?.action === 'block' ? decision : offlineStop(this, lack, true)
        return this.#enter(request, 'answer')
      }
    }
    if (decision?.action === 'block') return this.#refuse(request, decision)
    const interruption = this.#interruption(request)
    // Only the calls in flight can tell whether there is room for a crowded one, so the guard is not asked.
    if (interruption || lack?.cause === 'crowded') return interruption
    if (verdict === 'refuse' && stop) return this.#refuseOffline(request, stop)

    if (decision?.action === 'allow') {
      // Another call took the room that the guard gave. Asking again at once, for ever, would spin.
      request.retryAt ??= this.seen.now + Math.min(RETRY_MS.first * (2 ** request.retries++ - 1), RETRY_MS.last)
      if (!this.#isTime(request.retryAt)) return undefined
      request.gate = request.retryAt = undefined
    }
    const waitsForRoom = this.#ask(request, 'call').decision
    return this.#wait(request, this.#isOffline() ? stop : waitsForRoom)
  }

  /** @param {Waiting} request @returns {Verdict | undefined} */
  #answer(request) {
    if (this.keeper.hasBudgets && !this.#isOffline() && !this.#stopsWaiting(request)) {
      const { decision } = this.#ask(request, 'answer')
      if (decision?.action === 'deny') return this.#refuse(request, decision)
      if (!decision) return this.#isOffline() ? this.#answer(request) : this.#wait(request)
    }
    this.#draw([{ at: this.seen.timeOfDay, answer: true }])
    return 'answer'
  }

  /** @param {Waiting} request @returns {Verdict | undefined} */
  #completion(request) {
    const { personInTurn, personWaiting, unreadRuns } = this.seen
    const { decision } = this.#ask(request, 'completion')
    const impatient = (personInTurn || personWaiting) && this.#isTime(request.since + PATIENCE_MS)
    if (!decision && !impatient && !this.#isOffline()) return undefined
    if (decision?.action === 'deny') request.refusal = decision
    // This process may know of more runs than a report can hold. Only the guard knows those from before a restart.
    const mayBeUnread = unreadRuns > 0 || (!this.channel.answer && !this.#isOffline())
    return request.refusal || (this.keeper.allowance.quiescence && mayBeUnread) ? 'refuse' : 'go'
  }

  // What the states ask

  /** Notes the time as a deadline, if it is still to come. @param {number} time */
  #isTime(time) {
    if (time > this.seen.now) this.#wakeAt = Math.min(this.#wakeAt, time)
    return time <= this.seen.now
  }

  #isOffline() {
    return this.#isTime(this.channel.offlineAt(this.seen))
  }

  /** Whether it is the root agent's call for a person's message. @param {Request} request */
  #isAttended({ root, outsideTurn }) {
    return root && !outsideTurn && this.seen.personInTurn
  }

  /** Whether it opens a round that the harness will no longer accept. @param {Request} request */
  #isStale({ round }) {
    const { goal } = this.seen.level
    return round !== undefined && (goal?.id !== round.goal || goal.revision !== round.revision || !goal.armed)
  }

  /** Whether a person's call is now decided without the guard. @param {Waiting} request */
  #stopsWaiting(request) {
    const mayHaveBudgets = this.keeper.hasBudgets || this.keeper.isUnbriefed
    const since = Math.min(request.since, this.channel.askedAt ?? Infinity)
    const isImpatient = this.#isAttended(request) && this.#isTime(since + PATIENCE_MS)
    return isImpatient && (this.seen.link.unreachable || !mayHaveBudgets)
  }

  /** Why a request must stop waiting, if it must. @param {Waiting} request @returns {Verdict | undefined} */
  #interruption(request) {
    if (this.#isStale(request)) return 'void'
    // The call gate itself sees to a person whose turn this is.
    const inTheWay = this.#isAttended(request) ? request.state === 'round' : request.root && this.seen.personWaiting
    request.inTheWaySince = inTheWay ? (request.inTheWaySince ?? this.seen.now) : undefined
    if (request.inTheWaySince === undefined || !this.#isTime(request.inTheWaySince + PATIENCE_MS)) return undefined
    this.#keptWaiting = true
    return 'yield'
  }

  /** The call, as the keeper judges it. @param {Waiting} request @returns {import('./offline.mjs').Call} */
  #describe(request) {
    const { seen, keeper } = this
    // A step waits for its own compaction, which therefore cannot wait for the step.
    const others = [...this.#inFlight.values()].filter(({ key }) => request.outsideTurn || key !== request.agent)
    const call = {
      clock: seen.clock,
      inFlight: others.length,
      sizes: others.map(({ tokens = 0 }) => tokens),
      root: request.root,
      // Subagents work for a person too, while that person's turn lasts.
      attended: seen.personInTurn && !request.outsideTurn,
      alone: this.#isOffline(),
      impatient: this.#stopsWaiting(request),
      decision: request.gate?.decision?.action,
    }
    if (!call.attended || !keeper.callLack(call)) return call
    const { tokens, usd } = keeper.lastCall
    const need = { tokens: tokens * (others.length + 1), usd: usd * (others.length + 1) }
    const reserveFits = draws.reserveFits(seen.draws(), keeper.briefing, need, seen.timeOfDay)
    return { ...call, reserveFits, attendedLeft: request.root && request.kind !== 'search' ? this.answersLeft : 0 }
  }

  /** @returns {Decision} */
  #linkStop() {
    const { code = 'failed', message } = this.seen.link
    this.#linkBlock = code
    return { action: 'block', code, message: `goalguard: ${message}` }
  }

  // What the states do

  /** The request's question to the guard, which is sent once. @param {Waiting} request @param {import('./protocol.mjs').GateKind} kind */
  #ask(request, kind) {
    request.gate ??= this.channel.open(kind, kind === 'round' ? request.round?.summary : undefined)
    return request.gate
  }

  /** Tells the person once for each cause. @param {Waiting} request @param {Decision} [cause] @returns {undefined} */
  #wait(request, cause) {
    const isSlow = this.#isAttended(request) && this.#isTime(request.since + SLOW_MS)
    const wait = cause ?? (isSlow ? SLOW_GUARD : undefined)
    if (wait && !this.#wasTold(wait)) this.#effects.push({ type: 'tell', atOnce: true })
    request.wait = wait
  }

  /** @param {Decision} decision */
  #wasTold({ code }) {
    const waits = [...this.requests.values()].map(({ wait }) => wait?.code)
    const written = this.#effects.find(effect => effect.type === 'write-goal')?.decision.code
    return [this.refusal?.code, this.seen.level.goal?.held, written, ...waits].includes(code)
  }

  /** @param {Waiting} request @param {Decision} refusal @returns {Verdict} */
  #refuse(request, refusal) {
    request.refusal = refusal
    return 'refuse'
  }

  /** @param {Waiting} request @param {Decision} stop */
  #refuseOffline(request, stop) {
    const { level, atRoundCap } = this.seen
    // A goal that is paused at the harness's own round cap can never be resumed.
    this.#writeGoal(stop, level.goal?.armed === true && !(atRoundCap && stop.action === 'pause'))
    if (stop.rule) this.#refusedAt = level.messages
    return this.#refuse(request, stop)
  }

  /** One of the connector's own decisions. It leaves alone a goal that a person has stopped. @param {Decision} decision */
  #writeGoal(decision, applies = true) {
    const { goal } = this.seen.level
    if (applies && (goal?.phase === 'active' || goal?.held)) this.#effects.push({ type: 'write-goal', decision })
  }

  /** @param {Waiting | undefined} request @param {Verdict | undefined} verdict */
  #release(request, verdict) {
    if (!request || !verdict) return
    const { id, kind, refusal } = request
    const isAtWork = verdict === 'go' && request.warnable && this.seen.level.goal?.phase !== 'complete'
    const near = isAtWork ? this.keeper.takeWarning(this.seen.clock) : undefined
    const warning = [request.warning, near && limitWarning(this.keeper, near)].filter(Boolean).join('\n') || undefined
    this.requests.delete(id)
    this.#effects.push({ type: 'release', id, verdict, refusal, warning })
    if (kind === 'completion') return
    if (verdict === 'go' || verdict === 'answer') this.#inFlight.set(request.key, request)
    if (verdict === 'go' && !request.outsideTurn) this.refusal = undefined
    // If a side call is refused, its turn goes on to the next step, which meets the same refusal.
    const isShown = verdict === 'answer' || (verdict === 'refuse' && (kind === 'step' || !this.seen.level.busy))
    if (!refusal || !isShown) return
    // A person is told each time that their own message meets a stop.
    if (this.#isAttended(request) || !this.#wasTold(refusal)) this.#effects.push({ type: 'tell', atOnce: false })
    this.refusal = { ...refusal, answered: verdict === 'answer' || (this.refusal?.answered === true && !request.root) }
  }

  /** What is seen, with the parts of the level that only this step knows. */
  #look() {
    const { level } = this.seen
    const busy = !level.ended && (level.busy || this.requests.size > 0)
    const { limits } = this.keeper.counts
    const refused = this.#refusedAt === level.messages
    return {
      ...this.seen,
      level: { ...level, busy, refused, limits, outcome: this.#outcome },
      inFlight: this.#inFlight.size,
    }
  }

  /** @param {import('./offline.mjs').Totals} before */
  #keepCounts(before) {
    const { totals, counts, briefing } = this.keeper
    const { goal, messages } = this.seen.level
    if (totals === before) return
    const spent = { tokens: totals.tokens - before.tokens, usd: totals.usd - before.usd }
    if (this.#onReserve && spent.tokens > 0) this.#draw(draws.onReserve(spent, briefing, this.seen.timeOfDay))
    // A session that was only opened leaves no file. A damaged one stays, so that the next process knows too.
    if ((totals.tokens > 0 || goal || messages > 0) && !this.#countsLost) this.#effects.push({ type: 'save', counts })
  }

  /** @param {draws.Draw[]} more */
  #draw(more) {
    if (!more.length) return
    const all = [...this.seen.draws(), ...more]
    this.seen = { ...this.seen, draws: () => all }
    this.#effects.push({ type: 'draw', draws: more })
  }
}
