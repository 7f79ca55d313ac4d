// The host's half of the web UI's chip: what it shows, and the route that serves it. `client.js` draws it.
// None of this is written to the session log, so it may hold what rows may not: who stopped the session and why,
// what a team has spent, and where the gateway is.
import { now } from './clock.mjs'
import { reading } from './figures.mjs'
import { requestNote } from './request.mjs'
import { brokenText, contact, notes, status } from './status.mjs'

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
/** A session with no message shows no rows, so there the chip gives the answer to `/guard`, for this long. */
const ANSWER_MS = 20_000
const CONTINUE = { label: 'Continue now', line: '/guard continue' }
const RESUME = { label: 'Resume', line: '/goal resume' }
const RETRY = { label: 'Try again', line: '/guard continue' }
const SEND = { label: 'Send it', line: '/guard continue' }
/** @type {Record<string, View['tone']>} */
const TONES = {
  running: 'good',
  waiting: 'warn',
  stopped: 'warn',
  blocked: 'bad',
  refused: 'bad',
  failed: 'bad',
  broken: 'bad',
}
const AT_EASE = ['running', 'idle', 'complete']
/** @type {Record<string, string>} */
const STOP_TITLES = { halted: 'Halted', 'shared-budget': 'Budget spent' }
/** What each session had done when the chip last asked for its figures. @type {WeakMap<Session, string>} */
const askedAt = new WeakMap()

/** @param {Host} host @param {Session | undefined} session One that the harness has not loaded has none. @returns {View} */
export function view(host, session) {
  session?.report()
  const causes = status(session)
  const [{ state, code, message }] = causes
  const stops = causes.filter(cause => !AT_EASE.includes(cause.state) && cause.code !== 'by-person')
  const texts = stops.map(stop => [stop.message, stop.detail].filter(Boolean).join(' '))
  const line = contact(host, session)
  const gauges = (session?.channel.standing?.gauges ?? []).map(reading)
  gauges.sort((a, b) => (b.fraction ?? -1) - (a.fraction ?? -1))
  /** @type {View} */
  const shown = {
    state,
    code,
    tone: TONES[state] ?? 'quiet',
    notes: session
      ? [...texts.slice(1), ...notes(session, causes), requestNote(session, true) ?? ''].filter(Boolean)
      : [],
    actions: session ? actions(session, causes) : [],
    gauges,
    inContact: !line.lost,
    about: about(host, line.text),
  }
  /** @type {(title: string, text: string, tone?: View['tone']) => View} */
  const warned = (title, text, tone = 'warn') => ({ ...shown, tone, notice: { title, text } })

  if (host.failure) return { ...warned('Not guarded', brokenText(host), 'bad'), state: 'broken' }
  if (stops.length) {
    if (code === 'repeating' && session?.loops.lastRepeated)
      shown.notes.unshift(`It was repeating: ${session.loops.lastRepeated}`)
    if (line.lost && stops[0].code !== host.link.contact.code) shown.notes.push(line.text)
    return warned(titleOf(stops[0]), texts[0], TONES[stops[0].state] ?? 'quiet')
  }
  if (line.lost) return warned(line.title, line.cause)
  if (shown.actions.includes(SEND)) return warned('Not sent', 'Your last message was refused, but the cause is over.')
  const near = gauges.find(gauge => gauge.near && (gauge.shared || session?.busy))
  if (near) {
    const title = (near.fraction ?? 0) < 1 ? 'Near a limit' : 'At a limit'
    return warned(title, `${near.label}: ${[near.figure, near.resets].filter(Boolean).join(', ')}.`)
  }
  if (!session || session.person.messages || Date.now() - session.person.askedAt > ANSWER_MS) return shown
  shown.notes.push(...gauges.map(({ label, figure }) => `${label}: ${figure}`))
  return warned('Guarded', `${message} ${line.text}`, 'good')
}

/** @param {import('./stops.mjs').Status} stop */
function titleOf({ state, code = '' }) {
  return (state === 'stopped' && STOP_TITLES[code]) || state[0].toUpperCase() + state.slice(1)
}

/** @param {Session} session @param {import('./stops.mjs').Status[]} causes @returns {Action[]} */
function actions({ gates, person }, causes) {
  const [{ state, ends }] = causes
  if (state === 'broken') return [RETRY]
  // Whatever the person pressed would only be stopped again.
  if (causes.some(cause => cause.ends === 'release' || cause.ends === 'room')) return []
  if (ends === 'continue') return [CONTINUE]
  if (ends === 'resume' && !gates.seen.atRoundCap) return [RESUME]
  return person.stranded ? [SEND] : []
}

/** @param {Host} host @param {string} contactText */
function about({ link, harness, tested, failure }, contactText) {
  const where = link.welcome ? `Gateway ${link.url}, as ${link.welcome.instance}.` : link.url && `Gateway ${link.url}.`
  const support = tested ? 'tested' : 'untested, and every check passes'
  return [contactText, where, failure ? '' : `Harness ${harness ?? 'of unknown version'}: ${support}.`].filter(Boolean)
}

/** Asks the guard for figures if the last ones may be out of date. The next poll shows them. @param {Session} session */
function refresh(session) {
  const { channel, meter } = session
  const { standing } = channel
  const goal = session.goal.current()
  const progress = JSON.stringify([meter.total, goal?.revision, goal?.roundsStarted, channel.answer?.control])
  const fresh = standing && askedAt.get(session) === progress && now() - standing.at < STALE_MS
  if (fresh || channel.unanswered) return
  askedAt.set(session, progress)
  session.heartbeat()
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
