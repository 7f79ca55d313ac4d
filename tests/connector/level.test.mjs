// The parts of a report: they must fit the schema, whatever the harness hands over.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Home } from '../../streams/goalguard/connector/plugin/home.mjs'
import { Meter } from '../../streams/goalguard/connector/plugin/meter.mjs'
import { ID, MAX_FINGERPRINTS, MAX_MODELS, MAX_RUNS } from '../../streams/goalguard/connector/plugin/protocol.mjs'
import { RoundLog } from '../../streams/goalguard/connector/plugin/round.mjs'
import { Runs } from '../../streams/goalguard/connector/plugin/runs.mjs'
import { example, scratch } from './support.mjs'

const home = new Home(scratch())
const range = length => Array.from({ length }, (_, n) => n)

function round(calls, key = home) {
  const log = new RoundLog(text => key.hash(text))
  log.start(1)
  for (const [id, [name, text, result]] of calls.entries()) {
    log.called(id, name, text, 0)
    log.returned(id, { text: result }, 0)
  }
  return log.freeze()
}

test('an id that does not fit is hashed, the same way in every process on the home', () => {
  assert.equal(home.fit('main', ID), 'main')
  for (const id of ['', 'two words', 'a/b', 'x'.repeat(129), '会话', 'main\n']) {
    assert.match(home.fit(id, ID), /^hash-[0-9a-f]{24}$/)
    assert.equal(home.fit(id, ID), new Home(home.directory).fit(id, ID))
  }
})

test('a fingerprint ignores key order, and differs by result and by host', () => {
  const print = (...args) => round(...args).fingerprints[0]
  const call = ['grep', '{"a":1,"b":{"c":2,"d":3}}', 'found']
  assert.equal(print([call]), print([['grep', '{ "b": {"d":3, "c":2}, "a": 1 }', 'found']]))
  assert.notEqual(print([call]), print([call.with(2, 'lost')]))
  assert.notEqual(print([call]), print([call], new Home(scratch())))
  assert.notEqual(print([['edit', '{"a":', '']]), print([['edit', '{"b":', '']]))
})

test('the last fingerprint covers every call that did not fit', () => {
  const calls = range(50).map(n => ['write', String(n), ''])
  const { fingerprints, calls: count } = round(calls)
  assert.deepEqual([count, fingerprints.length], [50, MAX_FINGERPRINTS])
  for (const changed of [MAX_FINGERPRINTS - 1, 40, 49]) {
    assert.notEqual(fingerprints.at(-1), round(calls.with(changed, ['write', '"new"', ''])).fingerprints.at(-1))
  }
})

test('parallel calls count their time once, and a frozen round takes no more', () => {
  const log = new RoundLog(text => home.hash(text))
  log.start(4)
  for (const id of 'ab') log.called(id, 'bash', '{}', 100)
  log.returned('a', { text: '' }, 400)
  log.returned('b', { text: '' }, 600)
  log.freeze()
  log.called('c', 'bash', '{}', 700)
  const { number, calls, toolMs } = log.freeze()
  assert.deepEqual([number, calls, toolMs], [4, 2, 500])
  assert.deepEqual(Object.keys(log.freeze()), Object.keys(example('upstream.report').report.round))
})

test('no token is lost to too many models, and odd figures become counts', () => {
  const meter = new Meter()
  for (const n of range(50)) meter.charge(`lab/m${n}`, { exact: { inputTokens: 10 } }, true)
  const odd = { inputTokens: NaN, outputTokens: -5, cacheReadTokens: 1.6, cacheWriteTokens: null }
  meter.charge('lab/m0', { exact: odd }, false)
  meter.charge('lab/m48', { exact: { cacheWriteTokens: 3, hourCacheTokens: 3 } }, false)
  meter.charge('lab/m49', { estimated: { inputTokens: 7 } }, false)
  assert.deepEqual(meter.usage['other/other~estimated'], [7, 0, 0, 0])
  assert.equal(Object.keys(meter.usage).length, MAX_MODELS)
  assert.deepEqual(meter.usage['lab/m0'], [10, 0, 2, 0])
  assert.deepEqual(
    [
      meter.total,
      Object.values(meter.usage)
        .flat()
        .reduce((a, b) => a + b),
      meter.lastCall,
    ],
    [512, 512, 10],
  )
})

test('an acknowledgement goes first, and is repeated until the guard has read it', () => {
  const runs = new Runs()
  for (const n of range(100)) runs.started(`run-${n}`, 'child')
  runs.get('run-99').offered = true
  runs.delivered()
  assert.deepEqual(
    runs
      .read(7)
      .slice(0, 2)
      .map(run => run.state),
    ['acknowledged', 'running'],
  )
  assert.equal(runs.read(8).length, MAX_RUNS)
  runs.confirm(6)
  assert.equal(runs.read(9)[0].id, 'run-99')
  runs.confirm(7)
  assert.equal(runs.read(10)[0].id, 'run-0')
})

test('runs that only the guard remembers are pending for as long as it says so', () => {
  const runs = new Runs()
  runs.confirm(1, example('downstream.standing').standing.runs)
  assert.deepEqual([runs.pending().map(run => run.id), runs.read(2)], [['run-1'], []])
  runs.confirm(2, [])
  assert.deepEqual(runs.pending(), [])
})
