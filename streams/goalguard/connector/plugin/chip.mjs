// The host's half of the web UI's chip: what it shows, and the route that serves it. `client.js` draws it.
// None of this is written to the session log, so it may hold what rows may not: who stopped the session and why,
// what a team has spent, and where the gateway is.
import { now } from './clock.mjs'
import { reading } from './figures.mjs'
import { requestNote } from './request.mjs'
import { HALTED, brokenText, contact, headline, notes } from './status.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {import('./status.mjs').Host} Host
 * @typedef {{ label: string, line: string }} Action A button, and the command that it runs.
 * @typedef {object} View
 * @property {string} state
 * @property {string} [code]
 * @property {'good' | 'quiet' | 'warn' | 'bad'} tone
 * @property {{ title: string, text: string }} [notice] Shown above the composer, for as long as it holds.
 * @property {string[]} notes
 * @property {Action[]} actions
 * @property {import('./figures.mjs').Reading[]} gauges The nearest to its limit comes first.
 * @property {boolean} inContact
 * @property {string[]} about
 */

const ROUTE = '/api/goalguard'
/** Other sessions move a shared budget, so even an idle session's figures grow stale. */
const STALE_MS = 30_000
/** A resume would only be blocked again, and the guard lifts these by itself. */
const LIFTED_BY_THE_GUARD = ['halted', 'shared-budget', 'budget-wait']
const YOURS_NOW = 'The goal was edited or the harness restarted since then, so it may need your resume.'
const CONTINUE = { label: 'Continue now', line: '/guard continue' }
const RESUME = { label: 'Resume', line: '/goal resume' }
const SEND = { label: 'Send it', line: '/guard continue' }
/** @type {Record<string, View['tone']>} */
const TONES = { running: 'good', waiting: 'warn', paused: 'quiet', blocked: 'bad', refused: 'bad', failed: 'bad' }
const STOPS = ['waiting', 'paused', 'blocked', 'refused', 'failed']
/** What each session had done when the chip last asked for its figures. @type {WeakMap<Session, string>} */
const askedAt = new WeakMap()

/** @param {Host} host @param {Session | undefined} session One that the harness has not loaded has none. @returns {View} */
export function view(host, session) {
  const { state, code, reason, detail } = headline(session)
  const line = contact(host, session)
  const gauges = (session?.standing?.gauges ?? []).map(reading)
  gauges.sort((a, b) => (b.fraction ?? -1) - (a.fraction ?? -1))
  /** @type {View} */
  const shown = {
    state,
    code,
    tone: TONES[state] ?? 'quiet',
    notes: session ? [...notes(session), requestNote(session, true) ?? ''].filter(Boolean) : [],
    actions: session ? actions(session, state, code) : [],
    gauges,
    inContact: !line.lost,
    about: about(host, line.text),
  }
  // A new session shows no rows, so the answer to `/guard connect` would not be seen there.
  if (line.lost && host.notEnrolled) shown.notes.push(`Enrolling failed. ${host.notEnrolled}`)
  /** @type {(title: string, text: string) => View} */
  const warned = (title, text) => {
    return { ...shown, tone: 'warn', notice: { title, text }, notes: shown.notes.filter(note => note !== text) }
  }

  if (host.failure) return { ...warned('Not guarded', brokenText(host)), state: 'broken', tone: 'bad' }
  if (STOPS.includes(state) && code !== 'by-person') {
    if (LIFTED_BY_THE_GUARD.includes(code ?? '') && shown.actions.includes(RESUME)) shown.notes.push(YOURS_NOW)
    if (line.lost) shown.notes.push(line.text)
    const title = state[0].toUpperCase() + state.slice(1)
    return { ...shown, notice: { title, text: [reason, detail].filter(Boolean).join(' ') } }
  }
  if (line.lost) return warned(line.title, line.cause)
  if (session?.channel.allowance.halted) return warned('Halted', HALTED)
  if (shown.actions.includes(SEND)) return warned('Not sent', 'Your last message was refused, and is kept.')
  const near = gauges.find(gauge => gauge.near && (gauge.shared || session?.busy))
  if (!near) return shown
  const title = (near.fraction ?? 0) < 1 ? 'Near a limit' : 'At a limit'
  return warned(title, `${near.label}: ${[near.figure, near.resets].filter(Boolean).join(', ')}.`)
}

/** @param {Session} session @param {string} state @param {string | undefined} code @returns {Action[]} */
function actions(session, state, code = '') {
  const goal = session.goal.current()
  const { held } = session.goal
  // A goal that a person has changed since its stop is no longer the guard's to lift.
  const theirs = state === 'blocked' && !held
  if (session.channel.allowance.halted || (LIFTED_BY_THE_GUARD.includes(code) && !theirs)) return []
  if (state === 'waiting') {
    // Out of contact a resume renews rounds and limits, but no budget. The reason names it only where it helps.
    const skippable = held && (code !== 'out-of-contact' || held.message.includes(RESUME.line))
    return skippable ? [CONTINUE] : []
  }
  const stopped = ['blocked', 'paused', 'failed'].includes(state)
  if (stopped && goal.roundsStarted < goal.maxGoalRounds) return [RESUME]
  return session.person.stranded ? [SEND] : []
}

/** @param {Host} host @param {string} contactText */
function about({ link, harness, tested, failure }, contactText) {
  const where = link.welcome ? `Gateway ${link.url}, as ${link.welcome.instance}.` : link.url && `Gateway ${link.url}.`
  const support = tested ? 'tested' : 'untested, and every check passes'
  return [contactText, where, failure ? '' : `Harness ${harness ?? 'of unknown version'}: ${support}.`].filter(Boolean)
}

/** Asks the guard for figures if the last ones may be out of date. The next poll shows them. @param {Session} session */
function refresh(session) {
  const { channel, meter, standing } = session
  const goal = session.goal.current()
  const progress = JSON.stringify([meter.total, goal?.revision, goal?.roundsStarted, channel.answer?.control])
  const fresh = standing && askedAt.get(session) === progress && now() - standing.at < STALE_MS
  if (fresh || channel.unanswered) return
  askedAt.set(session, progress)
  channel.heartbeat()
}

/**
 * The harness admits only its signed-in owner to this route. A POST presses one of the buttons that are on show.
 * @param {import('./harness.mjs').Context} ctx
 * @param {Host} host
 * @param {(id: string | undefined) => Session | undefined} sessionOf
 */
export function serveChip(ctx, host, sessionOf) {
  /** @param {Request} request */
  async function answer(request) {
    const query = new URL(request.url).searchParams
    const session = sessionOf(query.get('session') ?? undefined)
    let error
    if (session && request.method === 'POST') {
      const action = view(host, session).actions.find(({ line }) => line === query.get('line'))
      const done = action && (await ctx.commands.execute(session.agent, action.line, [], request.signal))
      if (done?.result.kind === 'error') error = done.result.text
    }
    if (session) refresh(session)
    return Response.json({ ...view(host, session), error }, { headers: { 'cache-control': 'no-store' } })
  }
  const route = { path: ROUTE, methods: ['GET', 'POST'], requestBody: 'buffered', fetch: answer }
  ctx.effect(() => ctx.connection.fetch.register(route))
}
