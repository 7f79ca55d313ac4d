// Each check of a harness can fail, and names what failed. tests/harness shows that real harnesses pass them all.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { probe, watchSeams } from '../../streams/goalguard/connector/plugin/checks.mjs'

/** An object that has every method, except those in `changes`. */
const having = changes => new Proxy(changes, { get: (known, name) => (name in known ? known[name] : () => {}) })
const harness = services => ({ get: name => (name in services ? services[name] : having({})) })

test('a missing service or method is named', () => {
  assert.equal(probe(harness({}), having({ inbox: having({}) })), undefined)
  assert.equal(probe(harness({ jobs: undefined, commands: undefined, goals: undefined })), undefined)
  assert.equal(probe(harness({ tools: undefined })).code, 'no-tools-service')
  assert.equal(probe(harness({ goals: having({ disarm: undefined }) })).code, 'no-goals-disarm')
  assert.equal(probe(harness({}), having({ inbox: undefined })).code, 'no-inbox-prepend')
  assert.equal(probe(harness({ jobs: { list() {} } })).code, 'no-job-events')
})

/** Plays a turn of two steps, without the event that is named. Returns the codes of the checks that failed. */
function turnWithout(lost) {
  const [listeners, failed, agent] = [{}, [], { id: 'a' }]
  const goal = { roundsStarted: 0 }
  const ctx = { on: (name, listener) => (listeners[name] = listener), get: () => ({ get: () => goal }), agents: having({}) }
  watchSeams(
    ctx,
    () => lost !== 'agent/created',
    ({ code }) => failed.push(code),
  )
  const pass = (seam, value) => seam === lost || listeners[seam](value, () => {})
  const log = (type, data) => type === lost || listeners['session/event'](agent, { type, data })
  log('turn/start')
  for (const step of [1, 2]) {
    const opensRound = step === 1 && lost !== 'the round message'
    pass('agent/pre-step', { agent, step, messages: opensRound ? [{ source: { kind: 'goal', round: 1 } }] : [] })
    goal.roundsStarted = 1
    log('step/start')
    pass('llm/stream', { sessionId: agent.id })
    log('assistant/message', { usage: {} })
  }
  return [...new Set(failed)]
}

test('an event that stops coming is named', () => {
  assert.deepEqual(turnWithout('nothing'), [])
  assert.deepEqual(turnWithout('agent/created'), ['agent-unattached'])
  assert.deepEqual(turnWithout('agent/pre-step'), ['step-ungated'])
  assert.deepEqual(turnWithout('step/start'), ['steps-unannounced'])
  assert.deepEqual(turnWithout('llm/stream'), ['call-unmetered'])
  assert.deepEqual(turnWithout('the round message'), ['round-ungated'])
})
