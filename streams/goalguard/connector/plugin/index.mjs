// goalguard's connector: a DeepSeek Harness plugin that reports each session to the guard and applies its decisions.
//
//   gates.mjs      decides, as one pure step        stops.mjs                  says why a session is stopped
//   offline.mjs    keeps the limits' counts         channel.mjs, link.mjs      carry reports and answers
//   sessions.mjs   follows the harness's events     step.mjs, completion.mjs   hold the harness for a verdict
//   session.mjs    feeds the step, and obeys it     calls.mjs                  checks and charges model calls
//   memory.mjs     keeps limits and counts on disk  status.mjs, chip.mjs       tell the person
//   checks.mjs     finds out if the harness works   harness.mjs                knows how versions differ
//   enrol.mjs      gets an identity with no Python  protect.mjs                keeps file tools off the connector
import fs from 'node:fs'
import path from 'node:path'
import { FAILED_TO_START, probe, watchSeams } from './checks.mjs'
import { serveChip, view } from './chip.mjs'
import { guardCommand } from './command.mjs'
import { observe, safely, warn } from './faults.mjs'
import { SERVICES, TESTED, homeOf, versionOf } from './harness.mjs'
import { Home } from './home.mjs'
import { Link } from './link.mjs'
import { Memory } from './memory.mjs'
import { Outbox } from './outbox.mjs'
import { protectFiles } from './protect.mjs'
import { CONTACT_MS, HEARTBEAT_MS, ID } from './protocol.mjs'
import { Sessions } from './sessions.mjs'
import { brokenText } from './status.mjs'

/** @typedef {import('./harness.mjs').Context} Context */

export const VERSION = JSON.parse(fs.readFileSync(new URL('package.json', import.meta.url), 'utf8')).version
export const name = 'goalguard'

/** @param {Context} ctx @param {{ url?: string, heartbeatMs?: number, contactMs?: number }} [config] */
export function apply(ctx, { url, heartbeatMs = HEARTBEAT_MS, contactMs = CONTACT_MS } = {}) {
  const home = new Home(path.join(homeOf(ctx), 'goalguard'))
  const memory = new Memory(home)
  const sessions = new Sessions(memory)
  const sessionOf = sessions.of
  const link = new Link(url, home, new Outbox(path.join(home.directory, 'outbox')), sessions)
  const harness = versionOf(ctx)
  /** @type {import('./status.mjs').Host} */
  const host = { link, harness, tested: TESTED.includes(harness ?? '') }

  const connect = safely('connect', () => {
    const [harness, profile] = [host.harness, ctx.get('profileContext')?.name].map(text => text && home.fit(text, ID))
    link.open({ connector: VERSION, harness, profile, unsupported: (host.failure ?? sessions.fault)?.code, untested: !host.tested })
  })
  /** Tells the person and the fleet of the first check that fails. @param {import('./checks.mjs').Failure} [failure] */
  function fail(failure) {
    if (!failure || host.failure) return
    host.failure = failure
    warn(brokenText(host))
    connect()
  }

  protectFiles(ctx, homeOf(ctx))

  // Not `export const inject`: with a service missing the harness would skip the plugin, and nobody would hear of it.
  ctx.inject(SERVICES, (/** @type {Context} */ scope) => {
    const watching = safely('start', () => {
      sessions.watch(scope, { link, home, memory, contactMs, faultChanged: connect })
      watchSeams(scope, sessionOf, fail)
      return true
    })()
    fail(probe(scope) ?? (watching ? undefined : FAILED_TO_START))
    if (!link.hello) connect()
  })
  observe(ctx, 'agent/created', 'check the harness', ({ agent }) => fail(probe(ctx, agent)))

  // `view` is for any plugin that wants to show what the chip shows. The rest is for that of `goalguard run`.
  ctx.provide('goalguard', { view: (/** @type {string} */ id) => view(host, sessionOf(id)), host, sessionOf })
  ctx.inject(['connection', 'commands'], (/** @type {Context} */ scope) => serveChip(scope, host, sessionOf))

  ctx.inject(['commands'], (/** @type {Context} */ scope) => {
    scope.commands.register({
      name: 'guard',
      description: 'Show what goalguard is doing with this session, limit its cost, skip its wait, or ask for more budget',
      input: { hint: '[limit DOLLARS | continue | request AMOUNT REASON | connect URL TOKEN]' },
      // What follows the command may hold a token or a reason, and stays out of the session log.
      recordInput: false,
      async handler(/** @type {any} */ { agent, rawInput }) {
        const [word, ...words] = rawInput.trim().split(/\s+/)
        if (word.toLowerCase() === 'connect') {
          try {
            await link.enrol(words)
          } catch (error) {
            return { kind: 'error', text: `This harness was not enrolled.\n${/** @type {Error} */ (error).message}` }
          }
          connect()
          return { kind: 'success', text: 'This harness is enrolled.\n/guard shows where this session stands.' }
        }
        const session = sessionOf(agent.id)
        if (session) return guardCommand(host, session, rawInput)
        return { kind: 'error', text: `goalguard: ${host.failure ? brokenText(host) : 'this session is not guarded.'}` }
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
