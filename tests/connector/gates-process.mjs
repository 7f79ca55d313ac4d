// The shipped step, driven from Python: each line in is a method with its arguments, each line out a result.
import readline from 'node:readline'
import { Gates } from '../../streams/goalguard/connector/plugin/gates.mjs'
import { statusOf } from '../../streams/goalguard/connector/plugin/stops.mjs'

const sessions = new Map()
const methods = {
  start: (key, { counts, ...start }) => void sessions.set(key, new Gates({ ...start, counts: counts ?? undefined })),
  step: (key, input, seen) => sessions.get(key).step(input, { ...seen, draws: () => seen.draws }),
  status: key => statusOf(sessions.get(key)),
  toolsMayRun: key => sessions.get(key).toolsMayRun,
}

for await (const line of readline.createInterface({ input: process.stdin })) {
  const [method, ...given] = JSON.parse(line)
  console.log(JSON.stringify(methods[method](...given) ?? null))
}
