// The completion gate, and the two tools with which the model satisfies it. Child output stays on this host.
import { observe, safely } from './faults.mjs'
import { notice, textOf } from './harness.mjs'
import { ID } from './protocol.mjs'
import { clip } from './runs.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {import('./harness.mjs').Context} Context
 * @typedef {import('./protocol.mjs').Run & import('./runs.mjs').Local} Run
 */

const DENIAL = 'GOAL_QUIESCENCE_PENDING'
const MAX_LISTED = 20
/** The harness replaces a result of 50,000 bytes or more, and then none of its runs would count as read. */
const MAX_ACK_BYTES = 40_000
const NEXT_STEP = {
  running: 'still running: end your turn to wait for it, or stop it with interrupt_agent',
  settled: 'finished and unread: call goal_quiescence_ack',
  lost: 'lost, and will never report: call goal_quiescence_ack',
}

/** @param {Context} ctx @param {(id: string | undefined) => Session | undefined} sessionOf */
export function gateCompletion(ctx, sessionOf) {
  /** The evidence that each acknowledgement under way returned. @type {Map<unknown, { run: Run, text: string }[]>} */
  const offers = new Map()
  const rootOf = (/** @type {any} */ exec) => {
    const session = sessionOf(exec.agent?.id)
    return session && session.agent === exec.agent ? session : undefined
  }
  const ownerOf = (/** @type {any} */ exec) => {
    const session = rootOf(exec)
    if (!session) throw new Error('Only the agent that owns the goal can use this tool.')
    return session
  }

  ctx.on('tools/pre-execute', async (/** @type {any} */ exec, /** @type {() => unknown} */ next) => {
    const session = rootOf(exec)
    if (!session || (exec.name !== 'update_goal' && exec.name !== 'create_goal')) return next()
    const failed = (/** @type {unknown} */ error) => {
      session.fail('check a completion', error)
      return session.fault?.message
    }
    const reason = exec.arguments?.action === 'complete' ? await denial(session, exec).catch(failed) : undefined
    if (!reason) session.goal.toolCalls.add(exec.token)
    return reason ? { kind: 'deny', reason } : next()
  })

  observe(ctx, 'tools/result', 'follow a tool result', (exec, result) => {
    const session = sessionOf(exec.agent?.id)
    const offered = offers.get(exec.token) ?? []
    offers.delete(exec.token)
    session?.goal.toolCalls.delete(exec.token)
    if (!session || result.isError) return
    // Another plugin may have replaced the content, and then the model has not seen the evidence.
    for (const { run, text } of offered) if (textOf(result.content).includes(text)) run.offered = true
    const finding = findingIn(exec.name, exec.arguments, exec.agent.session.header)
    if (finding) session.runs.sent(session.home.fit(exec.agent.id, ID), finding)
  })

  const output = {
    schema: { type: 'string' },
    render: (/** @type {unknown} */ _, /** @type {string} */ text) => [{ type: 'text', text }],
  }
  ctx.tools.register({
    name: 'goal_quiescence_status',
    description: 'List the subagent runs that must finish or be acknowledged before the goal can be completed.',
    parameters: { type: 'object', properties: {} },
    output,
    async execute(/** @type {unknown} */ _, /** @type {any} */ exec) {
      const pending = ownerOf(exec).runs.pending()
      return pending.length ? list(pending) : 'No subagent run holds up completion.'
    },
  })
  ctx.tools.register({
    name: 'goal_quiescence_ack',
    description: "Read finished subagent runs' output, and so acknowledge them.",
    parameters: {
      type: 'object',
      properties: {
        run_id: { type: 'string', description: 'From goal_quiescence_status or a denied completion.' },
        run_ids: { type: 'array', items: { type: 'string' }, description: 'Several at once, in place of run_id.' },
      },
    },
    output,
    async execute(/** @type {any} */ args, /** @type {any} */ exec) {
      const session = ownerOf(exec)
      const ids = [...new Set([args?.run_id ?? [], args?.run_ids ?? []].flat())]
      if (!ids.length || ids.some(id => typeof id !== 'string'))
        throw new Error('run_id must be a string, or run_ids a list of them. goal_quiescence_status lists the ids.')
      const { offered, problems } = await gather(session, ids)
      if (!offered.length) throw new Error(problems.join('\n'))
      const text = [...offered.map(offer => offer.text), ...problems].join('\n\n')
      if (exec.parent === undefined) {
        offers.set(exec.token, offered)
        return text
      }
      // A script's result reaches the model only if the script prints it, so the evidence goes with the next step.
      exec.agent.inject(notice(exec.agent, text))
      for (const { run } of offered) run.offered = true
      return `The output of ${offered.length} of these runs follows this script's result.`
    },
  })
}

/** Why a run cannot be acknowledged, if it cannot. @param {Session} session @param {Run | undefined} run */
function obstacle({ home, work }, run) {
  if (!run) return 'No unacknowledged run has that run_id. goal_quiescence_status lists those that there are.'
  // After a reload of the connector, the guard takes a run for lost that is still going.
  const live = run.inherited && work.read().children.some(id => home.fit(id, ID) === run.child)
  if (run.state === 'running' || live) return `That run is ${NEXT_STEP.running}.`
}

/**
 * The evidence of as many of these runs as fit in one result, and a line for each of the others.
 * @param {Session} session
 * @param {string[]} ids
 */
async function gather(session, ids) {
  /** @type {{ run: Run, text: string }[]} */
  const offered = []
  const problems = []
  let bytes = 0
  for (const [index, id] of ids.entries()) {
    const run = session.runs.get(session.home.fit(id.trim(), ID))
    const problem = obstacle(session, run)
    const text = problem || !run ? `${id}: ${problem}` : await evidence(session.ctx, run)
    bytes += Buffer.byteLength(text) + 2
    if (bytes > MAX_ACK_BYTES && index > 0) {
      problems.push(`No more fit here. Call goal_quiescence_ack again for run_id ${id} and those after it.`)
      break
    }
    if (problem || !run) problems.push(text)
    else offered.push({ run, text })
  }
  return { offered, problems }
}

/** Names the goal's jobs that still run, once each: the model may well mean to leave a server up. @param {Session} session */
function jobsLeft({ gates, goal, work }) {
  const jobs = gates.keeper.allowance.quiescence ? work.nameOnce(goal.current().createdAt) : []
  if (!jobs.length) return
  return [
    `${jobs.length === 1 ? '1 job that this goal started is' : `${jobs.length} jobs that this goal started are`} still running:`,
    ...jobs.slice(0, MAX_LISTED).map(job => `- ${job.id} (${job.label.slice(0, 100).toWellFormed()})`),
    'If the goal depends on one, wait for it with job_output. If one is no longer needed, stop it with job_kill. ' +
      'To leave them running, call update_goal with action complete again.',
  ].join('\n')
}

/** @param {Session} session @param {any} exec @returns {Promise<string | undefined>} */
async function denial(session, { agent, signal }) {
  const goal = session.goal.current()
  if (!goal || goal.phase === 'complete') return undefined
  const { verdict, refusal } = await session.ask({ kind: 'completion', agent: agent.id, key: 'completion' }, signal)
  const pending = session.runs.pending()
  if (verdict === 'go') {
    const jobs = session.ended ? undefined : jobsLeft(session)
    return jobs && `${DENIAL}: the goal was not completed. ${jobs}`
  }
  if (pending.length) return `${DENIAL}: the goal cannot be completed yet. ${list(pending)}`
  const unheard = 'the guard has not yet said whether runs from before a restart are unread. Try again in a moment.'
  return refusal?.message.startsWith(DENIAL) ? refusal.message : `${DENIAL}: ${refusal?.message ?? unheard}`
}

/** @param {Run[]} pending */
function list(pending) {
  const state = (/** @type {Run} */ run) => /** @type {keyof typeof NEXT_STEP} */ (run.state)
  const step = (/** @type {Run} */ run) =>
    run.offered ? 'acknowledged once you have read its result' : NEXT_STEP[state(run)]
  // What the model can act on comes first, so that a bounded list always lets it go on.
  const sorted = pending.toSorted((a, b) => Number(a.state === 'running') - Number(b.state === 'running'))
  return [
    `${pending.length === 1 ? '1 subagent run holds' : `${pending.length} subagent runs hold`} up completion:`,
    ...sorted.slice(0, MAX_LISTED).map(run => `- run_id ${run.id} (agent ${run.child}) is ${step(run)}`),
    ...(pending.length > MAX_LISTED
      ? [`- and ${pending.length - MAX_LISTED} more, which goal_quiescence_status lists once these are done`]
      : []),
    'One call can acknowledge several, as run_ids. Deal with what they found, then call update_goal with action complete.',
  ].join('\n')
}

/**
 * Children are told to report with `send_message`, so their closing words may be only "done".
 * @param {string} tool
 * @param {any} args
 * @param {any} header
 */
function findingIn(tool, args, header) {
  // In a team, the parent goes by the name "lead".
  const isToParent = header.parentSession && [header.parentSession, 'lead'].includes(args?.agent_id ?? args?.target)
  return tool === 'send_message' && isToParent ? String(args.message) : undefined
}

/** @param {Context} ctx @param {Run} run */
async function evidence(ctx, run) {
  const { sent, closing } = run.closing === undefined ? await readBack(ctx, run.child) : run
  const how =
    run.state === 'lost'
      ? 'was lost before it finished, so its task may not be done'
      : `ended (${run.stopReason ?? 'before a restart'})`
  return [
    `Run ${run.id} of agent ${run.child} ${how}.`,
    ...(sent ? [`Messages that it sent:\n${sent}`] : []),
    closing ? `Its final output:\n${closing}` : 'It left no final output.',
  ].join('\n\n')
}

/**
 * From the child's own log, which does not say where one run ends and the next begins: so, from all its runs.
 * @param {Context} ctx
 * @param {string} child
 * @returns {Promise<{ sent?: string, closing?: string }>}
 */
async function readBack(ctx, child) {
  try {
    const { session, events, inheritedEventCount = 0 } = await ctx.get('sessionQuery').readSession(child)
    /** @type {Map<number, string>} */
    const closings = new Map()
    const sent = []
    for (const { type, data } of events.slice(inheritedEventCount)) {
      if (type === 'assistant/message') closings.set(data.turn, textOf(data.message.content))
      if (type === 'tool/ptc-dispatch') sent.push(findingIn(data.name, data.arguments, session))
      if (type === 'tool/call' && data.name === 'send_message') {
        sent.push(safely("read a child's message", () => findingIn(data.name, JSON.parse(data.arguments), session))())
      }
    }
    const joined = (/** @type {unknown[]} */ texts) => clip(texts.filter(Boolean).join('\n\n'))
    return { sent: joined(sent), closing: joined([...closings.values()]) }
  } catch (error) {
    // The gate must stay possible to satisfy.
    return { closing: `(Its log could not be read: ${/** @type {Error} */ (error).message})` }
  }
}
