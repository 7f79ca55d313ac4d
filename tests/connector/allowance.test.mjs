import assert from 'node:assert/strict'
import { test } from 'node:test'
import { allowsNotices, callLacks, renewed, roundLacks } from '../../streams/goalguard/connector/plugin/allowance.mjs'
import { example } from './support.mjs'

const { allowance } = example('downstream.allow')
const { goal } = example('upstream.report').report
const unshared = { ...allowance, share: null }
const { mark, ceiling } = allowance.bounds
const reading = more => ({ total: 0, inFlight: 0, lastCall: 0, clock: 0, ...more })

test('a share must fit the next call and those in flight', () => {
  assert.equal(callLacks(allowance, goal, reading({ total: 10_000, lastCall: 10_000 })), undefined)
  assert.equal(callLacks(allowance, goal, reading({ total: 10_001, lastCall: 10_000 })), 'share')
  assert.equal(callLacks(allowance, goal, reading({ total: 10_000, lastCall: 10_000, inFlight: 1 })), 'share')
  assert.equal(callLacks({ ...allowance, share: 0 }, null, reading()), 'share')
})

test('a share ends with its lease', () => {
  assert.equal(callLacks(allowance, goal, reading({ clock: allowance.shareUntil - 1 })), undefined)
  assert.equal(callLacks(allowance, goal, reading({ clock: allowance.shareUntil })), 'share')
})

test('rounds stop at the mark, and calls at the ceiling', () => {
  assert.equal(roundLacks(unshared, goal, reading({ total: mark - 1 }), 0), undefined)
  assert.equal(roundLacks(unshared, goal, reading({ total: mark }), 0), 'tokens')
  assert.equal(callLacks(unshared, goal, reading({ total: ceiling - 1 })), undefined)
  assert.equal(callLacks(unshared, goal, reading({ total: ceiling })), 'tokens')
})

test('another goal counts from its own start', () => {
  const next = { ...goal, id: 'g2', baseTokens: 500 }
  assert.equal(callLacks(unshared, next, reading({ total: ceiling + 499 })), undefined)
  assert.equal(callLacks(unshared, next, reading({ total: ceiling + 500 })), 'tokens')
})

test("limits bind a deferred or blocked goal, but not a finished one or a person's pause", () => {
  const binds = more => callLacks(unshared, { ...goal, ...more }, reading({ total: ceiling })) !== undefined
  assert.deepEqual(
    [{ phase: 'paused', held: 'jobs-pending' }, { phase: 'blocked' }, { phase: 'paused' }, { phase: 'complete' }].map(
      binds,
    ),
    [true, true, false, false],
  )
  assert.equal(allowsNotices({ ...allowance, notices: false }, goal), false)
  assert.equal(allowsNotices({ ...allowance, notices: false }, { ...goal, id: 'g2' }), true)
})

test("only a person's resume renews tokens, and none renews a share", () => {
  const after = (by, given = unshared) => {
    const resumed = { ...goal, resumed: { by } }
    return roundLacks(renewed(given, resumed, mark), resumed, reading({ total: mark }), 0)
  }
  assert.deepEqual([after('person'), after('model'), after('person', allowance)], [undefined, 'tokens', 'share'])
})

test('a resume renews a round limit only once it is spent', () => {
  const limited = {
    ...unshared,
    bounds: { ...allowance.bounds, lastRound: 25 },
    fresh: { ...allowance.fresh, lastRound: 25 },
  }
  assert.deepEqual(
    [20, 25].map(rounds => renewed(limited, { ...goal, rounds }, 0).bounds.lastRound),
    [25, 50],
  )
})
