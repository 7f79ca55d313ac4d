// The host's half of the web UI's chip: what it shows, and the route that serves it. `client.js` draws it.
// None of this is written to the session log, so it may hold what rows may not: who stopped the session and why,
// what a team has spent, and where the gateway is.
import { now } from './clock.mjs'
import { reading } from './figures.mjs'
import { requestNote } from './request.mjs'
import { brokenText, contact, headline, notes } from './status.mjs'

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
const LIFTED_BY_THE_GUARD = ['halted', 'shared-budget']
const CONTINUE = { label: 'Continue now', line: '/guard continue' }
const RESUME = { label: 'Resume', line: '/goal resume' }
const SEND = { label: 'Send it', line: '/guard continue' }
/** @type {Record<string, View['tone']>} */
const TONES = { running: 'good', waiting: 'warn', paused: 'quiet', blocked: 'bad', refused: 'bad' }
const STOPS = ['waiting', 'paused', 'blocked', 'refused']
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
  const warned = (/** @type {string} */ title, /** @type {string} */ text) =>
    /** @type {View} */ ({ ...shown, tone: 'warn', notice: { title, text } })

  if (host.failure) return { ...warned('Not guarded', brokenText(host)), state: 'broken', tone: 'bad' }
  if (STOPS.includes(state) && code !== 'by-person') {
    if (line.lost) shown.notes.push(line.text)
    const title = state[0].toUpperCase() + state.slice(1)
    return { ...shown, notice: { title, text: [reason, detail].filter(Boolean).join(' ') } }
  }
  if (line.lost) return warned(line.title, line.cause)
  if (shown.actions.includes(SEND)) return warned('Not sent', 'Your last message was refused, and is kept.')
  if (session?.standing?.code === 'halted') return warned('Halted', '')
  const near = gauges.find(gauge => gauge.near && (gauge.shared || state === 'running'))
  return near ? warned('Near a limit', `${near.label}: ${near.figure}.`) : shown
}

/** @param {Session} session @param {string} state @param {string | undefined} code @returns {Action[]} */
function actions(session, state, code = '') {
  const goal = session.goal.current()
  if (LIFTED_BY_THE_GUARD.includes(code) || code === 'budget-wait') return []
  if (state === 'waiting') return session.goal.held ? [CONTINUE] : []
  const stopped = state === 'blocked' || state === 'paused'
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
  // Before 0.1.5 the harness has no way to add a route, and so there is no chip.
  const route = { path: ROUTE, methods: ['GET', 'POST'], requestBody: 'buffered', fetch: answer }
  if (ctx.connection.fetch) ctx.effect(() => ctx.connection.fetch.register(route))
}
