// What a session's log and its model calls add to its level.
import { safely } from './faults.mjs'
import { opensRound, resultOf } from './harness.mjs'
import { DEFERRALS, MODEL_NAME } from './protocol.mjs'

/** @typedef {import('./session.mjs').Session} Session */

/**
 * An event in a root session's log.
 * @param {Session} session
 * @param {{ type: string, time: number, data: any }} event
 */
export function follow(session, { type, time, data }) {
  const { person, round, work } = session
  if (type === 'user/message' && opensRound(data)) {
    round.start(data.source.round)
  } else if (type === 'tool/call') {
    work.jobs()
    work.calls.add(data.callId)
    round.called(data.callId, data.name, data.arguments, time)
  } else if (type === 'tool/result') {
    const { callId, content } = resultOf(data)
    work.calls.delete(callId)
    round.returned(callId, content, time)
    session.touch()
  } else if (type === 'turn/end') {
    work.calls.clear()
    // Their Stop button would have stopped the goal too, had we not been holding it.
    if (data.reason.kind === 'aborted' && data.reason.reason?.kind === 'user') session.decisions.handOver()
    // Otherwise neither they nor a script that has just attached would know that the goal still waits.
    const waits = () => DEFERRALS.includes(session.goal.held?.code ?? '')
    if (person.inTurn && data.reason.kind === 'completed' && waits()) setImmediate(() => waits() && person.tell())
  } else if (type === 'command/run' && !person.telling) {
    session.goal.personActed()
    if (data.name === 'goal' && data.args?.trim().toLowerCase() === 'pause') session.decisions.handOver()
    session.touch()
  }
}

/**
 * Counts one model call. Only this seam sees steps, compaction and titles alike.
 * @param {Session} session
 * @param {{ sessionId: string, purpose?: string, provider: string, model: string }} options
 * @param {() => AsyncIterable<any>} next
 */
export async function* metered(session, { sessionId, purpose = 'assistant', provider, model }, next) {
  const { meter } = session
  const isStep = purpose === 'assistant'
  if (isStep) meter.admitted.delete(sessionId)
  if (isStep && sessionId === session.agent.id) session.runs.delivered()
  meter.streams += 1
  /** @type {Record<string, number> | undefined} */
  let usage
  try {
    for await (const chunk of next()) {
      if (chunk.type === 'usage') usage = chunk.usage
      yield chunk
    }
  } finally {
    meter.streams -= 1
    safely('count a model call', () => {
      // A local model may be named by its file, and paths stay on the host.
      const name = /^[/~.]|^[A-Za-z]:/.test(model) ? `${provider}/${session.home.hide(model)}` : `${provider}/${model}`
      if (usage) meter.charge(session.home.fit(name, MODEL_NAME), usage, isStep)
      session.touch()
    })()
  }
}
