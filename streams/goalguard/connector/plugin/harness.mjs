// Everything that differs between harness versions, and the live reads of jobs and children.
import { randomUUID } from 'node:crypto'
import fs from 'node:fs'
import { createRequire } from 'node:module'
import os from 'node:os'
import path from 'node:path'
import { safely } from './faults.mjs'

/**
 * A loose plugin cannot import the harness's types.
 * @typedef {any} Context
 * @typedef {any} Agent
 * @typedef {{ id: string, role: string, content: any[], source: { kind: string, [key: string]: any } }} Message
 */

/** Any other version is guarded just the same, as long as it passes the checks. */
export const TESTED = ['0.2.1-rc.2', '0.1.5-rc.1', '0.1.2-rc.1']
/** A profile may have no goals. Limits, budgets and halts bind there too. */
export const SERVICES = ['agents', 'sessions', 'tools']

/** @param {Context} ctx @returns {string} */
export function homeOf(ctx) {
  const given = process.env.DSH_HOME?.trim() || '~/.dsh'
  return ctx.get('profileContext')?.home ?? path.resolve(given.replace(/^~(?=$|[/\\])/, os.homedir))
}

/** @param {Context} ctx @returns {string | undefined} */
export function versionOf(ctx) {
  return safely("read the harness's version", () => {
    // 0.1 has no profile context. Its entry is inside a packed executable, or behind npm's link.
    const entry = () => /** @type {any} */ (process).pkg?.entrypoint ?? fs.realpathSync(process.argv[1])
    const manifest =
      ctx.get('profileContext')?.installAnchor ?? createRequire(entry()).resolve('@deepseek-ai/dsh/package.json')
    return JSON.parse(fs.readFileSync(manifest, 'utf8')).version
  })()
}

/** It runs one task and exits, so nobody is there to talk to. 0.1 has no profile context. @param {Context} ctx */
export function isHeadless(ctx) {
  return (ctx.get('profileContext')?.name ?? /--profile[ =](\S+)/.exec(process.argv.join(' '))?.[1]) === 'headless'
}

/** 0.1 has listeners where 0.2 has an event stream, and it names a job's owner otherwise. @param {any} jobs */
const isOld = jobs => typeof jobs.onJobsChanged === 'function'

/**
 * The agent's unsettled jobs. The list also holds settled jobs, and shared ones that nobody owns.
 * @param {Context} ctx
 * @param {Agent} agent
 * @returns {{ id: string, label: string, startedAt: number }[]}
 */
export function jobsOf(ctx, agent) {
  const jobs = ctx.get('jobs')
  if (!jobs) return []
  const visible = jobs.list(isOld(jobs) ? agent : agent.id)
  return visible.filter(
    (/** @type {any} */ job) => (job.ownerSession ?? job.owner) === agent.id && job.finishedAt === undefined,
  )
}

/** @param {Context} ctx @param {(sessionId: string | undefined) => void} changed Gets the owner. */
export function watchJobs(ctx, changed) {
  ctx.inject(['jobs'], (/** @type {Context} */ scope) => {
    if (isOld(scope.jobs)) scope.jobs.onJobsChanged((/** @type {Agent} */ owner) => changed(owner?.id))
    else
      scope.effect(() =>
        scope.jobs.events.subscribe({ owners: 'all' }, (/** @type {any} */ event) => changed(event.job?.owner)),
      )
  })
}

/**
 * A session that a person forked names a parent too, but is nobody's child.
 * @param {Agent} agent
 * @returns {string | undefined}
 */
export function parentOf(agent) {
  const { origin, parentSession } = agent.session.header
  return origin === 'subagent' ? parentSession : undefined
}

/** @param {Context} ctx */
export function waitsForChildren(ctx) {
  return typeof ctx.get('subagents')?.waitForChildren === 'function'
}

/**
 * What a person typed, or their late answer to a question. A child's task is a `user` message too, so this holds in
 * root sessions only.
 * @param {Message} message
 */
export const fromPerson = message => ['user', 'user-question-reply'].includes(message.source.kind)

/** @param {Message} message */
export const opensRound = message => message.source.kind === 'goal' && message.source.round > 0

/** A job's or a child's word, which wakes an idle agent. @param {Message} message */
export const isNews = ({ source }) =>
  ['tool-jobs', 'subagent-settled', 'agent-message'].includes(source.plugin ?? source.kind)

/** @param {any[]} [blocks] @returns {string} */
export function textOf(blocks = []) {
  return blocks.flatMap(block => (block.type === 'text' ? block.text : [])).join('\n')
}

/** The call id and content of a `tool/result` event, which 0.1 nests in a block. @param {any} data */
export function resultOf({ message }) {
  const { toolCallId, content, isError } = message.toolCallId ? message : message.content[0]
  return { callId: toolCallId, content, isError }
}

/**
 * A few words for the model, of a kind that the harness can show and reopen without goalguard.
 * @param {Agent} agent
 * @param {string} text
 * @returns {Message}
 */
export function notice(agent, text) {
  const from = agent.session.header.version >= 4 ? { kind: 'goalguard' } : { kind: 'plugin', plugin: 'goalguard' }
  const source = { ...from, form: 'notice', summary: text.replace(/^goalguard: /, '').slice(0, 100) }
  return { id: randomUUID(), role: 'user', content: [{ type: 'text', text }], source }
}
