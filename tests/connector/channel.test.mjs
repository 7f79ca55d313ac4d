// When a session sends heartbeats, and its clock. The stories in scenarios/ cover the rest of the exchange.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { now, sleptMs } from '../../streams/goalguard/connector/plugin/clock.mjs'
import { Gates } from '../../streams/goalguard/connector/plugin/gates.mjs'
import { example } from './support.mjs'

/** A busy session that has had an answer. `pass` plays the timer, and returns the reports that were sent. */
function quietSession() {
  const gates = new Gates({ briefing: example('downstream.briefing'), contactMs: 15_000 })
  const level = { meter: 'm', busy: true, goal: null, usage: {}, lastCall: 0, acts: 0, messages: 0, jobs: [] }
  const seen = { now: 0, clock: 0, timeOfDay: 0, level, link: { state: 'up', pulsedAt: 0 }, draws: () => [] }
  const feed = input => gates.step(input, seen).filter(({ type }) => type === 'send')
  feed({ type: 'heartbeat' })
  feed({ type: 'answer', answer: { ...example('downstream.allow'), meter: 'm', seq: 1, quietMs: 600_000 } })
  function pass(seconds, { pulses = true } = {}) {
    return Array.from({ length: seconds / 5 }).flatMap(() => {
      seen.now += 5_000
      if (pulses) seen.link.pulsedAt = seen.now
      return feed({ type: 'tick' }).map(({ report, news }) => ({ ...report, news }))
    })
  }
  return { level, pass, isOffline: () => gates.channel.offlineAt(seen) <= seen.now }
}

test('while pulses come, a heartbeat waits until the guard has asked for one, and is not kept on disk', () => {
  const { pass } = quietSession()
  assert.deepEqual(pass(595), [])
  const [{ heartbeat, routine, news }] = pass(5)
  assert.deepEqual([heartbeat, routine, news], [true, true, false])
})

test('a change that had no event is reported at the next tick, and confirmed within 30 s', () => {
  const { level, pass } = quietSession()
  level.jobs = ['build']
  const [change, confirmation] = pass(25)
  assert.deepEqual([change.jobs, change.heartbeat, confirmation.heartbeat], [['build'], false, true])
})

test('without pulses the heartbeats come back, and contact is lost 15 s after the last pulse', () => {
  const { pass, isOffline } = quietSession()
  pass(5)
  assert.deepEqual([pass(10, { pulses: false }).length, isOffline()], [1, false])
  pass(5, { pulses: false })
  assert.equal(isOffline(), true)
})

test('the clock counts a sleep, knows it for one, and never runs backwards', t => {
  const [wall, began, slept] = [Date.now, now(), sleptMs()]
  const clock = t.mock.method(Date, 'now', () => wall() + 9 * 3_600_000)
  assert.ok(sleptMs() - slept >= 9 * 3_600_000 - 1000)
  clock.mock.restore()
  assert.ok(now() - began >= 9 * 3_600_000 - 1000)
})
