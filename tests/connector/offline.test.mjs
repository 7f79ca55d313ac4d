// The plugin on the cases that the Python client must pass too.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { test } from 'node:test'
import { AllowanceKeeper, obstacle } from '../../streams/goalguard/connector/plugin/offline.mjs'
import * as draws from '../../streams/goalguard/connector/plugin/draws.mjs'

const shared = JSON.parse(fs.readFileSync(new URL('../../schemas/json/cases/offline.json', import.meta.url)))
const NO_WORK = { jobs: [], children: [], waived: [] }
const FIRST_LEVEL = { seq: 0, clock: 0, usage: {}, lastCall: 0, busy: false, messages: 0, acts: 0, ...NO_WORK }

function nextLevel(level, { spend = {}, ...changes }) {
  const after = { ...level, seq: level.seq + 1, round: undefined, ...changes }
  if (changes.goal) after.goal = { held: null, resumed: null, ...level.goal, ...changes.goal }
  for (const [model, more] of Object.entries(spend)) {
    after.usage = { ...level.usage, [model]: more.map((tokens, index) => tokens + (level.usage[model]?.[index] ?? 0)) }
    after.lastCall = more.reduce((sum, tokens) => sum + tokens)
  }
  return after
}

for (const { name, briefing: changes = {}, steps } of shared.cases) {
  test(name, () => {
    const allowance = { ...shared.briefing.allowance, ...changes.allowance }
    const briefing = { ...shared.briefing, ...changes, allowance }
    let keeper = new AllowanceKeeper(briefing)
    let level = { ...FIRST_LEVEL, meter: 'm1', goal: null }
    const drawings = []
    let now = 0
    let lack
    const actions = {
      report: given => keeper.note((level = nextLevel(level, given)), now),
      answer: ({ seq = level.seq, serial, stop, ...told }, number) =>
        keeper.hear({ seq, serial: serial ?? number, stop, allowance: { ...allowance, ...told } }),
      call(given) {
        const call = { clock: level.clock, ...given }
        const verdict = keeper.decideCall(call)
        lack = keeper.callLack(call)
        return verdict
      },
      round({ clock = level.clock, inFlight }) {
        const verdict = keeper.decideRoundAlone(clock, inFlight)
        lack = verdict.lack
        if (verdict.code === 'ok') keeper.roundsAlone += 1
        return verdict.code
      },
      wait: clock => keeper.endOfWait(clock),
      obey: decision => obstacle(decision, level.goal),
      used: expected => assert.deepEqual(keeper.used, { ...keeper.used, ...expected }),
      notices: expected => assert.equal(keeper.allowsNotices(level.goal), expected),
      restart() {
        keeper = new AllowanceKeeper(briefing, JSON.parse(JSON.stringify(keeper.counts)))
        level = { ...FIRST_LEVEL, meter: 'm2', goal: { ...level.goal, held: null, personRound: null } }
      },
      fits: usd => draws.reserveFits(drawings, briefing, { tokens: 0, usd }, now),
      draw: usd => void drawings.push(...draws.onReserve({ tokens: 0, usd }, briefing, now)),
      left: given => void drawings.push(...draws.ofUnspent(given, briefing, { draws: () => drawings, timeOfDay: now })),
      now: given => void (now = given),
    }
    for (const [number, { expect = null, lack: expectedLack, ...step }] of steps.entries()) {
      const [[kind, given]] = Object.entries(step)
      lack = undefined
      const got = actions[kind](given, number) ?? null
      assert.deepEqual([got, lack && Object.values(lack).join(' ')], [expect, expectedLack], `step ${number}`)
    }
  })
}
