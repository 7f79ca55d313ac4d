// `/guard request AMOUNT REASON`: a person asks for more of a shared budget, and is told what came of it.
// The reason is the only text that ever leaves the host. Only a slash command leads here, and the model has none.
import { randomUUID } from 'node:crypto'
import { now } from './clock.mjs'
import { HEARTBEAT_MS, ID, MAX_REASON_CHARS } from './constants.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {{ id: string, state: string, message: string, detail: string }} Asked
 */

const PATIENCE_MS = 8000
const USAGE = 'Say how much and why, like this: /guard request 20 the release needs one more pass\n'

/** Each session's latest request, as the gateway last told it. @type {WeakMap<Session, Asked>} */
const latest = new WeakMap()
/** The stop that stood when a session's latest answer came. @type {WeakMap<Session, string>} */
const answeredAt = new WeakMap()
/** Those who wait for the gateway's word, by the request's id. @type {Map<string, (asked: Asked) => void>} */
const listeners = new Map()

/** @param {Asked} frame */
export const hearAsked = frame => listeners.get(frame.id)?.(frame)

/**
 * @param {Session} session
 * @param {string} input What follows `request`.
 * @param {AbortSignal} signal
 * @returns {Promise<import('./command.mjs').Reply>}
 */
export async function request(session, input, signal) {
  const [, amount, reason] = /^(\$?\d[!-~]{0,22}?)[,:]?\s+(\S.*)$/s.exec(input.trim()) ?? []
  if (!amount || !reason) return refusal(`${USAGE}Your lead is sent the amount and the reason, as you typed them.`)
  if (reason.length > MAX_REASON_CHARS)
    return refusal(`The reason is too long.\nIt may have ${MAX_REASON_CHARS} characters. Nothing was sent.`)
  if (!session.channel.line.link.welcome)
    return refusal('The guard cannot be reached.\nNothing was sent. Ask again when it is back.')

  /** @type {Asked | undefined} */
  let first
  let replied = false
  follow(session, amount, reason.toWellFormed(), asked => {
    const before = latest.get(session)
    first ??= asked
    if (asked.state === 'refused' && !replied) return
    latest.set(session, asked)
    answeredAt.set(session, presentStop(session))
    const showsItself = asked.state === 'approved' && (goesOnByItself(session) || !stoppedByBudget(session))
    if (replied && !showsItself && asked.state !== before?.state) session.person.tell()
  })
  const began = now()
  const heard = () => first
  while (!heard() && now() - began < PATIENCE_MS && !signal.aborted) await session.nextChange(signal)
  replied = true
  const asked = heard()
  if (!asked) return refusal('The guard has not taken your request yet.\nIt is sent again until it does. See /guard.')
  if (asked.state === 'refused') return refusal(`${asked.message}\nNo request was made.`)
  const then = goesOnByItself(session) ? 'If it is approved, the goal goes on by itself.' : 'You will be told here.'
  return { kind: 'success', text: `${asked.message} ${then}\nThe amount and your reason were sent, and nothing else.` }
}

/**
 * What a person whom a budget stops should know about asking for more.
 * @param {Session} session
 * @param {boolean} withDetail Who answered, and why. Only the chip shows that, as rows go into the session's log.
 * @returns {string | undefined}
 */
export function requestNote(session, withDetail) {
  if (!stoppedByBudget(session)) return undefined
  const asked = latest.get(session)
  if (asked?.state === 'approved' && !goesOnByItself(session) && answeredAt.get(session) === presentStop(session)) {
    const blocked = session.goal.current()?.phase === 'blocked'
    return `${asked.message} To go on, ${blocked ? 'type /goal resume' : 'send a message'}.`
  }
  const invitation = 'To ask for more: /guard request AMOUNT REASON'
  if (!asked || asked.state === 'approved' || asked.state === 'expired') return invitation
  if (!asked.detail) return asked.message
  return `${asked.message} ${withDetail ? asked.detail : "The web UI's chip shows why."}`
}

/** @param {Session} session */
const stoppedByBudget = ({ goal, refusal }) =>
  [goal.current()?.blockedReason?.code, refusal?.code].includes('shared-budget')

/** The guard resumes only a goal that nobody has touched, and never work with no goal. @param {Session} session */
const goesOnByItself = ({ goal }) => goal.held?.code === 'shared-budget'

/** Differs from one stop to the next, so that an approval that has been spent is no news. @param {Session} session */
const presentStop = ({ goal, refusal }) => `${goal.current()?.revision} ${refusal?.id}`

/**
 * Sends the request, and again every few seconds while it is open. That survives a lost connection, and brings the answer.
 * @param {Session} session
 * @param {string} amount
 * @param {string} reason
 * @param {(asked: Asked) => void} hear
 */
function follow(session, amount, reason, hear) {
  const { agent, channel, home } = session
  const id = randomUUID()
  const frame = { type: 'ask', id, session: home.fit(agent.id, ID), createdAt: agent.session.header.createdAt }
  const send = () => (session.ended ? stop() : channel.line.link.send({ ...frame, amount, reason }))
  const timer = setInterval(send, HEARTBEAT_MS).unref()
  const stop = () => {
    clearInterval(timer)
    listeners.delete(id)
  }
  listeners.set(id, asked => {
    if (asked.state !== 'pending') stop()
    hear(asked)
  })
  send()
}

/** @param {string} text @returns {import('./command.mjs').Reply} */
const refusal = text => ({ kind: 'error', text })
