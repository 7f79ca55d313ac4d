// The harness's side of `goalguard run`; cli/job.py explains the exchange. The command mounts this plugin beside a
// connector that it has just installed, so the two are always of one release.
import fs from 'node:fs'
import path from 'node:path'
import { ESTIMATED } from './plugin/constants.mjs'
import { safely } from './plugin/faults.mjs'
import { MICROS_PER_USD } from './plugin/figures.mjs'

/**
 * @typedef {import('./plugin/session.mjs').Session} Session
 * @typedef {{ session: string, folder: string, objective: string, limits: Record<string, number> }} Config
 */

const POLL_MS = 100

export const name = 'goalguard-job'
export const inject = ['goalguard', 'agents', 'goals']

/** @param {import('./plugin/harness.mjs').Context} ctx @param {Config} config */
export function apply(ctx, { session: id, folder, objective, limits }) {
  /** @type {{ host: import('./plugin/status.mjs').Host, sessionOf: (id: string) => Session | undefined }} */
  const { host, sessionOf } = ctx.goalguard
  const live = ctx.agents // the context refuses once the plugin is unloaded
  const asked = (/** @type {string} */ file) => fs.existsSync(path.join(folder, file))
  /** It is kept, as the last figures are read after the session has closed. @type {Session | undefined} */
  let followed
  let instance = ''
  let written = ''
  let stopping = false
  /** The guard's latest figure for the cost, and the host's own totals at the report that it is for. */
  let confirmed = { usd: '0.00', hostMicros: 0, tokens: 0 }

  /** @param {Session} session */
  function steer(session) {
    const { agent, work, goal } = session
    stopping ||= asked('stop')
    if (stopping) {
      // At every look, since a subagent that is stopped wakes its parent.
      for (const each of [agent, ...work.descendants]) each.cancel({ kind: 'hook', reason: 'goalguard run has ended' })
    } else if (!goal.current() && asked('start')) {
      if (Object.keys(limits).length) session.feed({ type: 'limits', limits })
      ctx.goals.create(agent, { objective })
    }
  }

  /** The guard's prices are the ones that are booked, so it is asked after each call. @param {Session} session */
  function confirmCost(session) {
    const { channel, meter } = session
    const { answer, keeper } = channel
    if (confirmed.tokens === meter.total || channel.unanswered) return
    const cost = answer?.standing?.gauges.find(gauge => gauge.name === 'maxUsd')
    if (cost && answer?.seq === channel.seq)
      confirmed = { usd: String(cost.used), hostMicros: keeper.totals.usd, tokens: meter.total }
    else session.heartbeat()
  }

  /** @param {Session} session */
  function figures({ channel, meter, goal, agent, busy, ended }) {
    const exact = confirmed.tokens === meter.total
    const unconfirmedUsd = (channel.keeper.totals.usd - confirmed.hostMicros) / MICROS_PER_USD
    return {
      answered: channel.answer !== undefined,
      session: instance ? `${instance}/${id}/${agent.session.header.createdAt}` : undefined,
      rounds: goal.current()?.roundsStarted ?? 0,
      usd: exact ? confirmed.usd : (Number(confirmed.usd) + unconfirmedUsd).toFixed(6),
      estimated: !exact || Object.keys(meter.usage).some(model => model.endsWith(ESTIMATED)),
      tokens: meter.total,
      usage: meter.usage,
      final: ended || (stopping && exact && !busy && !host.link.outbox.entries.some(entry => entry.kept)),
    }
  }

  function write() {
    const { contact, welcome } = host.link
    instance = welcome?.instance ?? instance
    const problem = contact.state === 'failed' ? contact : (host.failure ?? followed?.fault)
    const silence = welcome ? 'The gateway answers, but no worker does.' : 'There is no connection to the gateway.'
    const text = JSON.stringify({ ...(followed && figures(followed)), problem, contact: contact.message ?? silence })
    if (text === written) return
    const file = path.join(folder, 'status.json')
    fs.writeFileSync(`${file}.new`, text)
    fs.renameSync(`${file}.new`, file)
    written = text
  }

  const look = safely('follow the job', () => {
    followed ??= sessionOf(id)
    if (followed && !followed.ended) {
      steer(followed)
      confirmCost(followed)
    }
    // The harness that only sends what is left has no session, and must keep the figures.
    if (followed || !asked('start')) write()
  })
  const timer = setInterval(look, POLL_MS).unref()
  ctx.effect(() =>
    safely('end the job', () => {
      clearInterval(timer)
      if (!followed) return
      // A call that the shutdown cuts short is charged after this.
      process.once('exit', safely('keep the last figures', write))
      write()
      // If only the connector is going away, its goal must not run on.
      stopping = true
      if (live.get(id)) steer(followed)
    }),
  )
}
