// `/guard request AMOUNT REASON`: a person asks for more of a shared budget, and is told what came of it.
// The reason is the only text that ever leaves the host. Only a slash command leads here, and the model has none.
import { randomUUID } from 'node:crypto'
import { HEARTBEAT_MS, ID, MAX_REASON_CHARS } from './constants.mjs'
import { status } from './status.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {{ id: string, amount: string, reason: string, withdraw?: boolean }} Ask
 * @typedef {{ id: string, state: string, message: string, detail: string }} Asked
 */

const PATIENCE_MS = 8000
const USAGE = 'Say how much and why, like this: /guard request $20 the release needs one more pass\n'
const INVITATION = 'To ask for more: /guard request AMOUNT REASON'

/** Each session's latest request, as the gateway last told it, and the tokens spent by then. @type {WeakMap<Session, Asked & { total: number }>} */
const latest = new WeakMap()
/** Those who wait for the gateway's word, by the request's id. @type {Map<string, (asked: Asked) => void>} */
const listeners = new Map()

/** @param {Asked} frame */
export const hearAsked = frame => listeners.get(frame.id)?.(frame)

/**
 * @param {Session} session
 * @param {string} input What follows `request`.
 * @returns {Promise<import('./command.mjs').Reply>}
 */
export async function request(session, input) {
  if (input.trim() === 'withdraw') return withdraw(session)
  const [, amount, reason] = /^(\$?\d[!-~]{0,22}?)[,:]?\s+(\S.*)$/s.exec(input.trim()) ?? []
  if (!amount || !reason) return refusal(`${USAGE}Your lead is sent the amount and the reason, as you typed them.`)
  if (reason.length > MAX_REASON_CHARS)
    return refusal(`The reason is too long.\nIt may have ${MAX_REASON_CHARS} characters. Nothing was sent.`)
  if (!session.line.link.welcome)
    return refusal('The guard cannot be reached.\nNothing was sent. Ask again when it is back.')

  const asked = await follow(session, { id: randomUUID(), amount, reason: reason.toWellFormed() })
  if (!asked) return refusal('The guard has not taken your request yet.\nIt is sent again until it does. See /guard.')
  if (asked.state === 'refused') return refusal(`${asked.message}\nNo request was made.`)
  const then = goesOnByItself(session) ? 'If it is approved, the goal goes on by itself.' : 'You will be told here.'
  return { kind: 'success', text: `${asked.message} ${then}\nThe amount and your reason were sent, and nothing else.` }
}

/** @param {Session} session @returns {Promise<import('./command.mjs').Reply>} */
async function withdraw(session) {
  const ask = session.line.memory.requestOf(session.name)
  if (!ask) return refusal('No request of this session is open.\nNothing was sent.')
  const asked = await follow(session, { ...ask, withdraw: true })
  return { kind: 'success', text: asked?.message ?? 'The request is withdrawn once the guard can be reached.' }
}

/** Goes on asking for the answer to a request that was open when the harness last ended. @param {Session} session */
export function resumeRequest(session) {
  const ask = session.line.memory.requestOf(session.name)
  if (ask) void follow(session, ask)
}

/**
 * What a person whom a budget stops should know about asking for more.
 * @param {Session} session
 * @param {boolean} withDetail Who answered, and why. Only the chip shows that, as rows go into the session's log.
 * @returns {string | undefined}
 */
export function requestNote(session, withDetail) {
  const stop = status(session).find(({ code }) => code === 'shared-budget')
  const asked = latest.get(session)
  // An approval is news only until some of it is spent.
  if (asked?.state === 'approved' && asked.total === session.meter.total) {
    if (stop?.ends === 'room') return `${asked.message} The next model call still does not fit. ${INVITATION}`
    return session.busy ? undefined : `${asked.message} To go on, ${stop ? 'type /goal resume' : 'send a message'}.`
  }
  if (stop?.ends !== 'room') return undefined
  if (!asked || asked.state === 'approved' || asked.state === 'expired') return INVITATION
  if (!asked.detail) return asked.message
  return `${asked.message} ${withDetail ? asked.detail : "The web UI's chip shows why."}`
}

/** The guard resumes only a goal that nobody has touched, and never work with no goal. @param {Session} session */
const goesOnByItself = ({ goal }) => goal.held?.code === 'shared-budget'

/**
 * Sends the request, and again every few seconds while it is open. That survives a lost connection, and brings the answer.
 * @param {Session} session
 * @param {Ask} ask
 * @returns {Promise<Asked | undefined>} The gateway's first word, if that comes soon.
 */
function follow(session, ask) {
  const { agent, line, home } = session
  const frame = { type: 'ask', session: home.fit(agent.id, ID), createdAt: agent.session.header.createdAt, ...ask }
  const send = () => (session.ended || !listeners.has(ask.id) ? stop() : line.link.send(frame))
  const timer = setInterval(send, HEARTBEAT_MS).unref()
  const stop = () => {
    clearInterval(timer)
    listeners.delete(ask.id)
  }
  return new Promise(resolve => {
    setTimeout(() => resolve(undefined), PATIENCE_MS).unref()
    listeners.set(ask.id, async asked => {
      resolve(asked)
      if (asked.state !== 'pending') stop()
      if (asked.state === 'refused') return
      line.memory.keepRequest(session.name, asked.state === 'pending' ? ask : undefined)
      latest.set(session, { ...asked, total: session.meter.total })
      if (asked.state === 'pending') return
      // The row must not go by the budget's figures from before the grant. A goal that goes on by itself gets none.
      await session.refresh()
      if (!session.busy && !ask.withdraw) session.person.tell()
    })
    send()
  })
}

/** @param {string} text @returns {import('./command.mjs').Reply} */
export const refusal = text => ({ kind: 'error', text })
