import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { ABANDONED_MS, MAX_REPORTS, Outbox } from '../../streams/goalguard/connector/plugin/outbox.mjs'
import { PLUGIN, example, scratch } from './support.mjs'

const report = (meter, seq) => ({ ...example('upstream.report').report, meter, seq })
const names = outbox => outbox.entries.map(({ report }) => `${report.meter}${report.seq}`)

/** Another process on the same home. It runs `code`, prints what its outbox holds, and stays alive. */
async function neighbour(t, directory, code) {
  const program = `
    import { Outbox } from '${PLUGIN}outbox.mjs'
    const outbox = new Outbox(${JSON.stringify(directory)})
    ${code}
    console.log(outbox.entries.length)
    process.stdin.resume()`
  const child = spawn(process.execPath, ['--input-type=module', '-e', program], { stdio: ['pipe', 'pipe', 'inherit'] })
  t.after(() => child.kill())
  const held = Number(await once(child.stdout, 'data'))
  return { held, kill: () => (child.kill('SIGKILL'), once(child, 'exit')) }
}

const THREE = `for (const seq of [1, 2, 3]) outbox.add({ meter: 'a', seq }, true)`

function adopter(directory) {
  const outbox = new Outbox(directory)
  outbox.tend()
  return outbox
}

test("a live process's reports are left alone, and adopted after SIGKILL without those that were acked", async t => {
  const directory = scratch()
  const other = await neighbour(
    t,
    directory,
    `${THREE}; outbox.remove('a', 1); outbox.add({ meter: 'a', seq: 4 }, false)`,
  )
  const outbox = adopter(directory)
  outbox.add(report('b', 1), true)
  assert.deepEqual(names(outbox), ['b1'])
  await other.kill()
  outbox.tend()
  assert.deepEqual(names(outbox), ['a2', 'a3', 'b1'])
  assert.deepEqual(fs.readdirSync(directory), [path.basename(outbox.file)])
})

test('of processes that start at once, exactly one adopts each report', async t => {
  const directory = scratch()
  await (await neighbour(t, directory, THREE)).kill()
  const heirs = await Promise.all([1, 2, 3, 4].map(() => neighbour(t, directory, 'outbox.tend()')))
  assert.deepEqual(heirs.map(heir => heir.held).sort(), [0, 0, 0, 3])
})

test('a file that nobody touches is adopted though its process id is in use', async t => {
  const directory = scratch()
  await neighbour(t, directory, THREE)
  const long = new Date(Date.now() - ABANDONED_MS - 1000)
  fs.utimesSync(path.join(directory, fs.readdirSync(directory)[0]), long, long)
  assert.deepEqual(names(adopter(directory)), ['a1', 'a2', 'a3'])
})

test('an owner whose file was taken writes it again', () => {
  const outbox = new Outbox(scratch())
  outbox.add(report('a', 1), true)
  fs.rmSync(outbox.file)
  outbox.tend()
  assert.deepEqual(names(adopter(outbox.directory)), ['a1'])
})

test('a torn line loses only itself', () => {
  const outbox = new Outbox(scratch())
  outbox.add(report('a', 1), true)
  fs.appendFileSync(outbox.file, '\n{"at":17,"report":{"met')
  outbox.add(report('a', 3), true)
  assert.deepEqual(names(adopter(outbox.directory)), ['a1', 'a3'])
})

test("a full outbox keeps each meter's first and last report, in order, on disk too", () => {
  const outbox = new Outbox(scratch())
  for (const seq of [1, 2, 3]) outbox.add(report('early', seq), true)
  outbox.add(report('early', 4), false)
  for (let seq = 1; seq <= 3 * MAX_REPORTS; seq++) outbox.add(report('busy', seq), true)
  const kept = names(outbox)
  assert.ok(kept.length <= MAX_REPORTS)
  assert.deepEqual([...kept.slice(0, 3), kept.at(-1)], ['early1', 'early3', 'busy1', `busy${3 * MAX_REPORTS}`])
  assert.deepEqual(names(adopter(outbox.directory)), kept)
})

test('the file stays bounded when it is never empty, and goes when it is', () => {
  const outbox = new Outbox(scratch())
  outbox.add(report('stuck', 1), true)
  for (let seq = 1; seq <= 3 * MAX_REPORTS; seq++) {
    outbox.add({ meter: 'a', seq }, true)
    outbox.remove('a', seq)
  }
  assert.ok(fs.readFileSync(outbox.file, 'utf8').split('\n').length <= 2 * MAX_REPORTS + 1)
  assert.equal(fs.statSync(outbox.file).mode & 0o777, 0o600)
  outbox.remove('stuck', 1)
  assert.deepEqual(fs.readdirSync(outbox.directory), [])
})

test('with no usable disk, reports still go out from memory', () => {
  const file = path.join(scratch(), 'a-file')
  fs.writeFileSync(file, '')
  const outbox = adopter(path.join(file, 'outbox'))
  outbox.add(report('a', 1), true)
  assert.deepEqual(names(outbox), ['a1'])
})

test('under a new instance, a dead meter reports only what the old one was not charged', () => {
  const first = new Outbox(scratch())
  const paid = { instance: 'old', usage: { 'lab/listed': [1000, 400, 0, 0] }, calls: { 'lab/listed': 2 } }
  first.add({ ...report('dead', 5), calls: { 'lab/listed': 3 } }, true, paid)
  first.add(report('restarted', 5), true, paid)
  const outbox = adopter(first.directory)
  outbox.readdress('old', [])
  assert.deepEqual(outbox.entries[0].report.usage, { 'lab/listed': [1200, 400, 18000, 0] })
  for (const restarted of [['restarted'], []]) outbox.readdress('new', restarted)
  assert.deepEqual(
    outbox.entries.map(({ report }) => report.usage),
    [{ 'lab/listed': [200, 0, 18000, 0] }],
  )
  assert.deepEqual(outbox.entries[0].report.calls, { 'lab/listed': 1 })
})

test('on a full disk an adopted file is read once, and kept until its reports are safe', t => {
  const dead = new Outbox(scratch())
  dead.add(report('a', 1), true)
  const full = t.mock.method(fs, 'writeFileSync', () => assert.fail('ENOSPC'))
  const outbox = adopter(dead.directory)
  outbox.tend()
  assert.deepEqual([names(outbox), fs.readdirSync(outbox.directory).length], [['a1'], 1])
  full.mock.restore()
  outbox.tend()
  assert.deepEqual([names(outbox), fs.readdirSync(outbox.directory)], [['a1'], [path.basename(outbox.file)]])
})
