// `/guard`. The first line is `goalguard: STATE (CODE). REASON`, which scripts read too. The web UI cuts a reply to
// one short line, and lets a person open it only if it has a second: so what matters comes first, and all have two.
import { MICROS_PER_USD, counted, reading } from './figures.mjs'
import { waitsForChildren } from './harness.mjs'
import { DEFERRALS } from './protocol.mjs'
import { refusal, request, requestNote } from './request.mjs'
import { brokenText, contact, describe, firstLine, notes, status } from './status.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {{ kind: 'success' | 'error', text: string }} Reply
 */

const USAGE =
  'Use /guard, /guard limit DOLLARS, /guard continue, /guard request AMOUNT REASON or /guard connect URL TOKEN.\n' +
  'They show where this session stands, limit a goal, skip a wait, ask for more of a budget, and enrol this harness.'
/** Three places or a comma could be thousands. */
const DOLLARS = /^\$?(\d{1,6}(\.\d\d?)?|0?\.\d{1,6})$/

/**
 * Every reply goes into the session log, so none holds a decision's detail, a budget's spend or the gateway's address.
 * @param {import('./status.mjs').Host} host
 * @param {Session} session
 * @param {string} input
 * @returns {Promise<Reply>}
 */
export async function guardCommand(host, session, input) {
  const word = input.trim().toLowerCase()
  if (word === 'continue') return proceed(session)
  if (/^limit\b/.test(word)) return limit(session, word.slice('limit'.length).trim())
  if (/^request\b/.test(word)) return request(session, input.trim().slice('request'.length))
  if (word) return refusal(USAGE)
  // When the connector runs it, the row must describe this very moment.
  const asked = !session.person.telling
  if (asked) session.person.askedAt = Date.now()
  if (asked) await session.refresh()
  else session.report()
  const causes = status(session)
  const first = `goalguard: ${firstLine(causes[0])}`
  const others = causes.slice(1).map(({ message }) => message)
  const details = [
    ...(asked ? gauges(session) : []),
    ...others,
    ...notes(session, causes),
    requestNote(session, false),
  ].filter(Boolean)
  const parts = [first, details.join('\n'), contact(host, session).text, host.failure && `Warning: ${brokenText(host)}`]
  return { kind: 'success', text: parts.filter(Boolean).join('\n\n') }
}

/** `/guard limit`. @param {Session} session @param {string} text @returns {Reply} */
function limit(session, text) {
  const maxUsd = Math.round(Number(DOLLARS.exec(text)?.[1]) * MICROS_PER_USD)
  if (!maxUsd && text !== 'off')
    return refusal('Give dollars, like this: /guard limit 5\n/guard limit off removes that limit again.')
  session.feed({ type: 'limits', limits: maxUsd ? { maxUsd } : undefined })
  const isNext = [undefined, 'complete'].includes(session.goal.current()?.phase)
  const goal = isNext ? 'The next goal in this session' : 'This goal'
  const { briefing, counts } = session.gates.keeper
  const policy = briefing.allowance.fresh.maxUsd ?? Infinity
  let first = `${goal} stops at ${counted(maxUsd, 'usd')}.`
  if (!maxUsd) first = `${goal} has only the policy's limits.`
  if (maxUsd > policy) first = `${goal} stops at the policy's ${counted(policy, 'usd')}, which you can only lower.`
  const second = isNext ? 'Your messages until then are not affected.' : `It has used ${counted(counts.used.maxUsd, 'usd')} so far.`
  return { kind: 'success', text: `${first}\n${second}` }
}

/** @param {Session} session @returns {Reply} */
function proceed(session) {
  if (session.fault) {
    session.fault = undefined
    session.line.faultChanged()
    session.heartbeat()
    return { kind: 'success', text: 'goalguard tries to guard this session again.\n/guard shows whether it can.' }
  }
  const [{ code }] = status(session)
  const isDelayed = [...session.gates.requests.values()].some(({ state }) => state === 'delayed')
  const { jobs, children, waived } = session.work.read()
  const unwaived = (/** @type {string[]} */ ids) => ids.filter(id => !waived.includes(id))
  const work = { jobs: unwaived(jobs), children: waitsForChildren(session.ctx) ? [] : unwaived(children) }
  const anyWork = work.jobs.length + work.children.length > 0
  const names = describe(session, work)
  const waiting = DEFERRALS.includes(session.goal.held?.code ?? '')
  if (code === 'budget-wait')
    return refusal('A wait for a shared budget cannot be skipped.\nIt ends when other sessions give back what they hold.')
  if (!waiting && session.person.stranded) {
    session.person.rewake()
    return { kind: 'success', text: 'Your message is sent again.' }
  }
  if (!waiting && !isDelayed && !(anyWork && session.goal.read()?.armed)) {
    if (children.length && waitsForChildren(session.ctx))
      return refusal('The harness itself waits for subagents.\nSend a message to go on meanwhile, or to have them stopped.')
    return refusal('There is no wait to skip.\n/guard shows where this session stands, and /goal resume resumes a stopped goal.')
  }
  if (waiting) session.goal.resume('person')
  session.work.waive()
  session.feed({ type: 'skip-delay' })
  const said = ['The work goes on.', anyWork && `goalguard will no longer wait for ${names}.`]
  return { kind: 'success', text: said.filter(Boolean).join('\n') }
}

/** @param {Session} session */
function gauges({ channel: { standing } }) {
  const all = (standing?.gauges ?? []).map(reading)
  return all.filter(({ shared }) => !shared).map(({ label, figure }) => `${label}: ${figure}`)
}
