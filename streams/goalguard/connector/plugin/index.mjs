// goalguard's connector: a DeepSeek Harness plugin that reports each session to the guard and applies its decisions.
//
//   sessions.mjs   follows the harness's events     step.mjs, completion.mjs   hold it for a decision
//   session.mjs    builds all that a report says    channel.mjs, link.mjs      carry reports and answers
//   calls.mjs      checks and charges model calls
//   decisions.mjs  pauses, resumes and blocks       harness.mjs                knows how versions differ
import path from 'node:path'
import { guardCommand } from './command.mjs'
import { safely, warn } from './faults.mjs'
import { SERVICES, doubt, homeOf, versionOf } from './harness.mjs'
import { Home } from './home.mjs'
import { Link } from './link.mjs'
import { Outbox } from './outbox.mjs'
import { CONTACT_MS, HEARTBEAT_MS, ID } from './protocol.mjs'
import { Sessions } from './sessions.mjs'

/** @typedef {import('./harness.mjs').Context} Context */

export const VERSION = '0.1.0'
export const name = 'goalguard'

/** @param {Context} ctx @param {{ url?: string, heartbeatMs?: number, contactMs?: number }} [config] */
export function apply(ctx, { url = '', heartbeatMs = HEARTBEAT_MS, contactMs = CONTACT_MS } = {}) {
  const home = new Home(path.join(homeOf(ctx), 'goalguard'))
  const sessions = new Sessions()
  const link = new Link(url, () => home.token(), new Outbox(path.join(home.directory, 'outbox')), sessions)
  const version = versionOf(ctx)
  /** @type {ReturnType<typeof doubt>} */
  let unsupported

  const connect = safely('connect', (/** @type {Parameters<typeof doubt>[1]} */ start) => {
    const found = doubt(version, start)
    if (link.hello && found?.code === unsupported?.code) return
    unsupported = found
    if (found) warn(found.message)
    const [harness, profile] = [version, ctx.get('profileContext')?.name].map(text => text && home.fit(text, ID))
    link.open({ connector: VERSION, harness, profile, unsupported: found?.code })
  })

  // Not `export const inject`: with a service missing the harness would skip the plugin, and nobody would hear of it.
  ctx.inject(SERVICES, (/** @type {Context} */ scope) => {
    const watching = safely('start', () => {
      sessions.watch(scope, { link, home, contactMs })
      return true
    })()
    connect({ failed: !watching })
  })
  ctx.on('agent/created', () => {
    const missing = SERVICES.filter(service => !ctx.get(service))
    if (missing.length) connect({ missing })
  })

  ctx.inject(['commands'], (/** @type {Context} */ scope) => {
    scope.commands.register({
      name: 'guard',
      description: 'Show what goalguard is doing with this session, skip its wait, or ask for more budget',
      input: { hint: '[continue | request AMOUNT REASON]' },
      handler(/** @type {any} */ { agent, rawInput, signal }) {
        const session = sessions.of(agent.id)
        if (session) return guardCommand(session, rawInput, signal, unsupported?.message)
        return { kind: 'error', text: `goalguard: ${unsupported?.message ?? 'this session is not guarded.'}` }
      },
    })
  })

  const timer = setInterval(
    safely('send heartbeats', () => {
      if (link.hello) link.tend()
      sessions.tick()
    }),
    heartbeatMs,
  ).unref()
  ctx.effect(() =>
    safely('close', () => {
      clearInterval(timer)
      sessions.end()
      return link.close()
    }),
  )
}
