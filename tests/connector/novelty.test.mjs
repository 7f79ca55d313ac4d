// The plugin on the cases that the Python twin must pass too.
import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import { test } from 'node:test'
import { RoundLog } from '../../streams/goalguard/connector/plugin/round.mjs'

const { cases } = JSON.parse(fs.readFileSync(new URL('../../schemas/json/cases/steps.json', import.meta.url)))

function call(log, { bash, tool = 'bash', args = { command: bash }, prints, copies = 1, error, media, ms = 0, more }) {
  log.called('id', tool, typeof args === 'string' ? args : JSON.stringify(args), 0)
  log.returned('id', { text: prints.repeat(copies), isError: error, media }, ms)
  if (!more) log.novelty.endStep()
}

for (const { name, steps } of cases) {
  test(name, () => {
    const log = new RoundLog(text => createHash('sha256').update(text).digest('hex'))
    const seen = new Set()
    log.start(1)
    for (const step of steps) {
      if (step.hears) {
        log.novelty.hear(step.hears)
      } else if (step.compacts) {
        log.novelty.forgetResults()
      } else if (step.round) {
        const { number, fingerprints, polled, watched } = log.freeze()
        const found = { repeats: fingerprints.every(mark => seen.has(mark)), polled, watched }
        assert.deepEqual(found, { ...found, ...step.round })
        for (const mark of fingerprints) seen.add(mark)
        log.start(number + 1)
      } else {
        call(log, step)
        assert.equal(log.novelty.repeats, step.repeats, JSON.stringify(step))
      }
    }
  })
}
