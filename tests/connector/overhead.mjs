// Prints, as JSON, the time that the connector adds to a model call that is within its allowance.
//
//   node tests/connector/overhead.mjs [calls]
//
// The whole plugin runs, with its outbox on disk. The harness and the socket are stand-ins that cost next to
// nothing, so all the time is the connector's: the check, the count, a fingerprint of a 2 kB tool result, the
// report and its ack. `waits` counts calls that asked the guard, and must be 0.
import fs from 'node:fs'
import path from 'node:path'
import { setImmediate as tick } from 'node:timers/promises'
import { PLUGIN, example, scratch } from './support.mjs'

const CALLS = Number(process.argv[2] ?? 5_000)
const WARM_UP = 200
let waits = 0

globalThis.WebSocket = class extends EventTarget {
  constructor() {
    super()
    this.reply(example('downstream.welcome'))
    this.reply(example('downstream.briefing'))
  }

  reply(frame) {
    queueMicrotask(() => this.dispatchEvent(new MessageEvent('message', { data: JSON.stringify(frame) })))
  }

  send(text) {
    const { meter, seq, gate, heartbeat } = JSON.parse(text).report ?? {}
    if (!meter) return
    this.reply({ type: 'ack', meter, seq })
    if (gate?.kind === 'call') waits += 1
    if (!gate && !heartbeat) return
    const answer = example('downstream.allow')
    Object.assign(answer.allowance, { share: 10 ** 12, shareUntil: 10 ** 12 })
    this.reply({ ...answer, meter, seq, gate: gate?.id ?? null, decision: gate ? answer.decision : null })
  }

  close() {}
}

const home = scratch()
fs.mkdirSync(path.join(home, 'goalguard'))
fs.writeFileSync(path.join(home, 'goalguard', 'token'), 'token')
fs.writeFileSync(path.join(home, 'package.json'), JSON.stringify({ version: example('upstream.hello').harness }))

const session = { id: 'main', header: { createdAt: 1 } }
const unused = (...names) => Object.fromEntries(names.map(name => [name, () => {}]))
const agent = { id: 'main', status: 'running', session, inbox: { nextTurn: [], nextStep: [] } }
const listeners = {}
const ctx = {
  profileContext: { home, name: 'sdk', installAnchor: path.join(home, 'package.json') },
  agents: { get: () => agent, list: () => [agent], ...unused('withInitiator', 'currentInitiator') },
  goals: {
    get: () => ({ id: 'g1', revision: 1, phase: 'active', activation: 'armed', roundsStarted: 1 }),
    ...unused('pause', 'resume', 'block', 'disarm'),
  },
  jobs: { list: () => [], events: { subscribe() {} } },
  sessions: unused('flush'),
  tools: { register() {} },
  commands: unused('register', 'execute'),
  connection: { fetch: unused('register') },
  get: name => ctx[name],
  on(name, listener) {
    const earlier = listeners[name]
    if (!earlier) listeners[name] = listener
    else if (name === 'session/event') listeners[name] = (...args) => [earlier(...args), listener(...args)]
    else listeners[name] = (value, next) => listener(value, () => earlier(value, next))
  },
  inject: (_, apply) => apply(ctx),
  ...unused('effect', 'provide'),
}
const log = (type, data) => listeners['session/event'](session, { type, time: Date.now(), data })
const { signal } = new AbortController()
const content = [{ type: 'text', text: 'x'.repeat(2_000) }]

async function* stream() {
  for (let n = 0; n < 20; n++) yield { type: 'text-delta' }
  yield { type: 'usage', usage: { inputTokens: 100, outputTokens: 10 } }
}

async function call(number) {
  await listeners['agent/pre-step']({ agent, messages: [], step: 2, signal }, async () => ({
    kind: 'enter',
    messages: [],
  }))
  for await (const _ of listeners['llm/stream']({ sessionId: 'main', provider: 'lab', model: 'listed' }, stream));
  log('tool/call', { callId: 'call', name: 'read', arguments: `{"file_path":"${number}.txt"}` })
  log('tool/result', { message: { toolCallId: 'call', content } })
  log('step/end', {})
  await tick()
}

const { apply } = await import(new URL('index.mjs', PLUGIN))
apply(ctx, { url: 'http://127.0.0.1' })
await tick()
log('user/message', { source: { kind: 'goal', round: 1 } })
for (let number = 0; number < WARM_UP; number++) await call(number)

const times = []
const before = process.cpuUsage()
for (let number = 0; number < CALLS; number++) {
  const began = performance.now()
  await call(number)
  times.push(performance.now() - began)
}
const { user, system } = process.cpuUsage(before)
times.sort((a, b) => a - b)
const ms = value => Number(value.toFixed(4))
const at = share => ms(times[Math.floor(CALLS * share)])
console.log(
  JSON.stringify({
    calls: CALLS,
    waits,
    median_ms: at(0.5),
    p99_ms: at(0.99),
    cpu_ms: ms((user + system) / 1000 / CALLS),
  }),
)
