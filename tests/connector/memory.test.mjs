// What a home keeps: damaged files, those of release 0.2.0, and processes that draw at once.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { promisify } from 'node:util'
import { UNBRIEFED } from '../../streams/goalguard/connector/plugin/constants.mjs'
import { answersInLastHour, reserveFits } from '../../streams/goalguard/connector/plugin/draws.mjs'
import { Home } from '../../streams/goalguard/connector/plugin/home.mjs'
import { Memory } from '../../streams/goalguard/connector/plugin/memory.mjs'
import { PLUGIN, example, scratch } from './support.mjs'

const COUNTS = { goal: 'g1', rounds: 2, used: { maxUsd: 3_000_000 }, setAside: null }
const DAMAGE = ['', '{}', 'null', '[]', '7', '{"goal":"g1","rou', '\0'.repeat(2_000)]

test('damaged counts are known as such, and the next save mends the file', () => {
  const home = new Home(scratch())
  new Memory(home).countsOf('main').save(COUNTS)
  const [name] = fs.readdirSync(path.join(home.directory, 'counts'))
  for (const damage of [...DAMAGE, JSON.stringify({ ...COUNTS, used: { maxUsd: '3' } })]) {
    home.write(path.join('counts', name), damage)
    const { counts, save } = new Memory(home).countsOf('main')
    assert.equal(counts, 'damaged')
    save(COUNTS)
    assert.deepEqual(new Memory(home).countsOf('main').counts, COUNTS)
  }
  assert.equal(new Memory(home).countsOf('another').counts, undefined)
})

test('a damaged briefing leaves the small limits that the connector ships with', () => {
  const home = new Home(scratch())
  const briefing = example('downstream.briefing')
  const partial = Object.keys(UNBRIEFED).filter(key => !['type', 'stop'].includes(key))
  for (const damage of [...DAMAGE, ...partial.map(key => JSON.stringify({ ...briefing, [key]: null }))]) {
    home.write('briefing.json', damage)
    assert.equal(new Memory(home).briefing, UNBRIEFED)
  }
  home.write('briefing.json', JSON.stringify(briefing))
  assert.deepEqual(new Memory(home).briefing, briefing)
})

test('what release 0.2.0 had drawn still counts', () => {
  const home = new Home(scratch())
  const now = Date.now()
  const briefing = { reserves: { team: { amount: { tokens: null, usd: 100 }, resetsAt: now + 5, windowMs: 1_000 } } }
  const team = { window: now + 5, tokens: 7, usd: 60, left: { tokens: null, usd: 90 } }
  home.write('drawn.json', JSON.stringify({ reserves: { team }, haltCalls: [now - 7_200_000, now, now] }))
  const draws = new Memory(home).draws()
  const fits = (usd, at) => reserveFits(draws, briefing, { tokens: 0, usd }, at)
  assert.equal(answersInLastHour(draws, now), 2)
  assert.deepEqual([fits(30, now), fits(31, now), fits(100, now + 5)], [true, false, true])
})

test('processes that draw at once lose no draw, and a torn line costs only itself', async () => {
  const home = new Home(scratch())
  const memory = new Memory(home)
  memory.draw([{ at: Date.now(), answer: true }])
  const [name] = fs.readdirSync(path.join(home.directory, 'counts'))
  fs.appendFileSync(path.join(home.directory, 'counts', name), '\n{"at":17')
  const script = `
    const [{ Home }, { Memory }] = await Promise.all(['home', 'memory'].map(name => import('${PLUGIN}' + name + '.mjs')))
    const memory = new Memory(new Home(${JSON.stringify(home.directory)}))
    for (let n = 0; n < 500; n++) memory.draw([{ at: Date.now(), answer: true }])`
  await Promise.all([1, 2, 3].map(() => promisify(execFile)(process.execPath, ['--input-type=module', '-e', script])))
  assert.equal(answersInLastHour(memory.draws(), Date.now()), 1_501)
})
