// The plugin on the cases that the Python twin must pass too.
import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import { test } from 'node:test'
import { RoundLog } from '../../streams/goalguard/connector/plugin/round.mjs'

const { cases } = JSON.parse(fs.readFileSync(new URL('../../schemas/json/cases/steps.json', import.meta.url)))

function call(log, step, inner) {
  const { bash, tool = 'bash', args = { command: bash }, prints, copies = 1, error, media, ms = 0, inside } = step
  log.called(tool, tool, typeof args === 'string' ? args : JSON.stringify(args), 0)
  if (inner) call(log, inner)
  log.returned(tool, { text: prints.repeat(copies), isError: error, media }, ms, inside && 'run_code')
}

for (const { name, steps } of cases) {
  test(name, () => {
    const log = new RoundLog(text => createHash('sha256').update(text).digest('hex'))
    const seen = new Set()
    log.start(1)
    for (const [index, step] of steps.entries()) {
      if (step.hears) {
        log.novelty.hear(step.hears.repeat(step.copies ?? 1))
      } else if (step.compacts) {
        log.novelty.compacted()
      } else if (step.round) {
        const { number, fingerprints, polled, watched } = log.freeze()
        const found = { repeats: fingerprints.every(mark => seen.has(mark)), polled, watched }
        assert.deepEqual(found, { ...found, ...step.round })
        for (const mark of fingerprints) seen.add(mark)
        log.start(number + 1)
      } else if (!step.inside) {
        call(log, step, steps[index - 1]?.inside && steps[index - 1])
        if (!step.more) log.novelty.endStep()
        assert.equal(log.novelty.repeats, step.repeats, JSON.stringify(step))
      }
    }
  })
}
