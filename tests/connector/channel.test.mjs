import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Channel } from '../../streams/goalguard/connector/plugin/channel.mjs'
import { now } from '../../streams/goalguard/connector/plugin/clock.mjs'
import { Home } from '../../streams/goalguard/connector/plugin/home.mjs'
import { Memory } from '../../streams/goalguard/connector/plugin/memory.mjs'
import { Meter } from '../../streams/goalguard/connector/plugin/meter.mjs'
import { example, scratch } from './support.mjs'

const answer = (seq, serial, share = 20_000) => {
  const given = example('downstream.allow')
  return { ...given, seq, serial, allowance: { ...given.allowance, share } }
}

function open(home = new Home(scratch())) {
  const posted = []
  const level = { busy: true, goal: null, usage: {}, lastCall: 0, acts: 0, messages: 0, jobs: [] }
  const link = { downMs: 0, post: (report, kept) => posted.push({ ...report, kept }) }
  const line = { link, home, memory: new Memory(home), contactMs: 15_000 }
  return {
    posted,
    level,
    home,
    channel: new Channel(line, new Meter(), () => ({ ...level }), 'main'),
  }
}

test('a level is reported once, and a heartbeat that says nothing new is not kept', () => {
  const { channel, posted, level } = open()
  channel.heartbeat()
  channel.report()
  channel.heartbeat()
  level.acts = 1
  channel.report()
  assert.deepEqual(
    posted.map(({ seq, kept }) => [seq, kept]),
    [
      [1, true],
      [2, false],
      [3, true],
    ],
  )
})

test('calls share one gate, which each heartbeat repeats until the last has left it', () => {
  const { channel, posted } = open()
  const [first, second] = [channel.open('call'), channel.open('call')]
  channel.close(first)
  channel.heartbeat()
  channel.close(second)
  channel.heartbeat()
  assert.deepEqual(
    posted.map(report => report.gate?.id),
    [1, 1, undefined],
  )
})

test('a late or repeated answer changes nothing', () => {
  const { channel } = open()
  const taken = [answer(2, 5, 100), answer(2, 5, 200), answer(2, 4, 300), answer(1, 9, 400)].map(a => channel.accept(a))
  assert.deepEqual([taken, channel.allowance.share], [[true, false, false, false], 100])
  assert.ok(channel.accept(answer(3, 1)), 'a record that began again counts its answers from 1')
})

test('going idle gives the share back, even one that is still on its way', () => {
  const { channel, level } = open()
  channel.heartbeat()
  channel.accept(answer(1, 1))
  level.busy = false
  channel.report()
  assert.equal(channel.allowance.share, 0)
  channel.accept(answer(1, 2))
  assert.equal(channel.allowance.share, 0)
  channel.accept(answer(2, 3))
  assert.equal(channel.allowance.share, 20_000)
})

test('the next process takes the limits and the counts from disk', () => {
  const home = new Home(scratch())
  new Memory(home).brief(example('downstream.briefing'))
  const { channel, level } = open(home)
  level.usage = { 'lab/listed': [3_000_000, 0, 0, 0] }
  channel.report()
  const { keeper } = open(new Home(home.directory)).channel
  assert.deepEqual([keeper.allowance.fresh, keeper.used], [{ maxUsd: 25_000_000 }, { maxUsd: 3_000_000 }])
})

test('time asleep counts towards silence and leases, and a clock set back does not', t => {
  const { channel } = open()
  const wall = Date.now
  channel.heartbeat()
  assert.equal(channel.alone, false)
  const clock = t.mock.method(Date, 'now', () => wall() + 9 * 3_600_000)
  assert.equal(channel.alone, true)
  clock.mock.restore()
  assert.ok(channel.meter.clock >= 9 * 3_600_000 - 1000)
  channel.accept(answer(1, 1))
  assert.equal(channel.alone, false)
})

/** A channel that has had an answer, with `pass(seconds)`, which plays the timer and returns the heartbeats sent. */
function quietChannel(t, quietMs) {
  const { channel, posted, level } = open()
  const { link } = channel.line
  const wall = Date.now
  let ahead = 0
  t.mock.method(Date, 'now', () => wall() + ahead)
  channel.heartbeat()
  channel.accept({ ...answer(1, 1), quietMs })
  function pass(seconds, { pulses = true } = {}) {
    posted.length = 0
    for (let passed = 0; passed < seconds; passed += 5) {
      ahead += 5010
      if (pulses) link.pulsedAt = now()
      channel.beatIfDue()
    }
    return posted.filter(report => report.heartbeat).length
  }
  return { channel, posted, level, pass }
}

test('while pulses come, a heartbeat waits until the guard has asked for one', t => {
  const { posted, pass } = quietChannel(t, 600_000)
  assert.equal(pass(590), 0)
  assert.equal(pass(10), 1)
  assert.equal(posted[0].routine, true)
})

test('a change that had no event is reported at the next tick, and confirmed within 30 s', t => {
  const { posted, level, pass } = quietChannel(t, 600_000)
  level.jobs = ['build']
  assert.equal(pass(5), 0)
  assert.deepEqual(posted[0].jobs, ['build'])
  assert.equal(pass(20), 1)
})

test('without pulses the heartbeats come back, and contact is lost 15 s after the last pulse', t => {
  const { channel, pass } = quietChannel(t, 600_000)
  pass(5)
  assert.equal(pass(10, { pulses: false }), 1)
  assert.equal(channel.alone, false)
  pass(5, { pulses: false })
  assert.equal(channel.alone, true)
})
