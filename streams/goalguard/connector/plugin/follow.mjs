// What a session's log adds to its level.
import { opensRound, resultOf } from './harness.mjs'
import { DEFERRALS } from './protocol.mjs'

/** @typedef {import('./session.mjs').Session} Session */

/**
 * An event in a root session's log.
 * @param {Session} session
 * @param {{ type: string, time: number, data: any }} event
 */
export function follow(session, { type, data }) {
  const { person, round, work } = session
  session.failure.follow(type, data)
  if (type === 'user/message' && opensRound(data)) {
    round.start(data.source.round)
  } else if (type === 'tool/call') {
    work.jobs()
    work.calls.add(data.callId)
  } else if (type === 'tool/result') {
    work.calls.delete(resultOf(data).callId)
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
    // It asks for a model call, as a message does.
    if (data.name === 'compact') person.messages += 1
    if (data.name === 'goal' && data.args?.trim().toLowerCase() === 'pause') session.decisions.handOver()
    session.touch()
  }
}
