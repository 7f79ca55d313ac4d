// `/guard`. The first line is `goalguard: STATE (CODE). REASON`, which scripts read too. The web UI cuts a reply to
// one short line, and lets a person open it only if it has a second: so what matters comes first, and all have two.
import { now } from './clock.mjs'
import { reading } from './figures.mjs'
import { waitsForChildren } from './harness.mjs'
import { DEFERRALS } from './protocol.mjs'
import { request, requestNote } from './request.mjs'
import { PROMPT_MS, brokenText, contact, describe, headline, notes } from './status.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {{ kind: 'success' | 'error', text: string }} Reply
 */

const USAGE =
  'Use /guard, /guard continue, /guard request AMOUNT REASON or /guard connect URL TOKEN.\n' +
  'They show where this session stands, skip a wait, ask for more of a budget, and enrol this harness.'

/**
 * Every reply goes into the session log, so none holds a decision's detail, a budget's spend or the gateway's address.
 * @param {import('./status.mjs').Host} host
 * @param {Session} session
 * @param {string} input
 * @param {AbortSignal} signal
 * @returns {Promise<Reply>}
 */
export async function guardCommand(host, session, input, signal) {
  const word = input.trim().toLowerCase()
  if (word === 'continue') return proceed(session)
  if (/^request\b/.test(word)) return request(session, input.trim().slice('request'.length), signal)
  if (word) return { kind: 'error', text: USAGE }
  // When the connector runs it, the row must describe this very moment.
  const asked = !session.person.telling
  if (asked) await refresh(session, signal)
  const { state, code, reason } = headline(session)
  const first = `goalguard: ${state}${code ? ` (${code})` : ''}. ${reason}`
  const details = [...(asked ? gauges(session) : []), ...notes(session), requestNote(session, false)].filter(Boolean)
  const parts = [first, details.join('\n'), contact(host, session).text, host.failure && `Warning: ${brokenText(host)}`]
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
  while (!fresh() && !channel.alone && now() - began < PROMPT_MS && !signal.aborted) await session.nextChange(signal)
}

/** @param {Session} session @returns {Reply} */
function proceed(session) {
  const code = session.goal.held?.code ?? session.refusal?.code
  const { jobs, children, waived } = session.work.read()
  const unwaived = (/** @type {string[]} */ ids) => ids.filter(id => !waived.includes(id))
  const work = { jobs: unwaived(jobs), children: waitsForChildren(session.ctx) ? [] : unwaived(children) }
  const anyWork = work.jobs.length + work.children.length > 0
  const names = describe(session, work)
  const waiting = session.goal.held && DEFERRALS.includes(code ?? '')
  if (code === 'budget-wait')
    return {
      kind: 'error',
      text: 'A wait for a shared budget cannot be skipped.\nIt ends when other sessions give back what they hold.',
    }
  if (!waiting && session.person.stranded) {
    session.person.rewake()
    return { kind: 'success', text: 'Your message is sent again.' }
  }
  if (!waiting && !(anyWork && session.goal.read()?.armed)) {
    const text =
      children.length && waitsForChildren(session.ctx)
        ? 'The harness itself waits for subagents.\nSend a message to go on meanwhile, or to have them stopped.'
        : 'There is no wait to skip.\n/guard shows where this session stands, and /goal resume resumes a stopped goal.'
    return { kind: 'error', text }
  }
  session.proceed()
  const said = ['The goal goes on.', anyWork && `goalguard will no longer wait for ${names}.`]
  return { kind: 'success', text: said.filter(Boolean).join('\n') }
}

/** @param {Session} session */
function gauges({ standing }) {
  const all = (standing?.gauges ?? []).map(reading)
  return all.filter(({ shared }) => !shared).map(({ label, figure }) => `${label}: ${figure}`)
}
