// The shipped AllowanceKeeper, driven from Python: each line in is a method with its arguments, each line out a result.
import readline from 'node:readline'
import { AllowanceKeeper } from '../../streams/goalguard/connector/plugin/offline.mjs'

let keeper
const special = {
  start: briefing => void (keeper = new AllowanceKeeper(briefing)),
  // Only what the plugin keeps on disk goes on to the next process.
  restart: () => void (keeper = new AllowanceKeeper(keeper.briefing, JSON.parse(JSON.stringify(keeper.counts)))),
  startRoundAlone: () => void (keeper.roundsAlone += 1),
}

for await (const line of readline.createInterface({ input: process.stdin })) {
  const [method, ...given] = JSON.parse(line)
  const result = special[method] ? special[method](...given) : keeper[method](...given)
  console.log(JSON.stringify([result ?? null, keeper.used]))
}
