// The completion gate, and the two tools with which the model satisfies it. Child output stays on this host.
import { now } from './clock.mjs'
import { safely } from './faults.mjs'
import { textOf } from './harness.mjs'
import { PATIENCE_MS } from './person.mjs'
import { ID } from './protocol.mjs'
import { clip } from './runs.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {import('./harness.mjs').Context} Context
 * @typedef {import('./protocol.mjs').Run & import('./runs.mjs').Local} Run
 */

const DENIAL = 'GOAL_QUIESCENCE_PENDING'
const MAX_LISTED = 20
const NEXT_STEP = {
  running: 'still running: end your turn to wait for it, or stop it with interrupt_agent',
  settled: 'finished and unread: call goal_quiescence_ack',
  lost: 'lost, and will never report: call goal_quiescence_ack',
}

/** @param {Context} ctx @param {(id: string | undefined) => Session | undefined} sessionOf */
export function gateCompletion(ctx, sessionOf) {
  /** The evidence that each acknowledgement under way returned. @type {Map<unknown, { run: Run, text: string }>} */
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
    const reason = await safely('check a completion', async () => {
      const session = rootOf(exec)
      if (!session || (exec.name !== 'update_goal' && exec.name !== 'create_goal')) return
      const reason = exec.arguments?.action === 'complete' ? await denial(session, exec.signal) : undefined
      if (!reason) session.goal.toolCalls.add(exec.token)
      return reason
    })()
    return reason ? { kind: 'deny', reason } : next()
  })

  ctx.on(
    'tools/result',
    safely('follow a tool result', (exec, result) => {
      const session = sessionOf(exec.agent?.id)
      const offer = offers.get(exec.token)
      offers.delete(exec.token)
      session?.goal.toolCalls.delete(exec.token)
      if (!session || result.isError) return
      // Another plugin may have replaced the content, and then the model has not seen the evidence.
      if (offer && textOf(result.content).includes(offer.text)) offer.run.offered = true
      const finding = findingIn(exec.name, exec.arguments, exec.agent.session.header)
      if (finding) session.runs.sent(session.home.fit(exec.agent.id, ID), finding)
    }),
  )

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
    description: "Read a finished subagent run's output, and so acknowledge it. Call it directly, not from code.",
    parameters: {
      type: 'object',
      properties: { run_id: { type: 'string', description: 'From goal_quiescence_status or a denied completion.' } },
      required: ['run_id'],
    },
    output,
    async execute(/** @type {any} */ args, /** @type {any} */ exec) {
      const session = ownerOf(exec)
      if (exec.parent !== undefined)
        throw new Error('Call goal_quiescence_ack directly: a nested result does not reach you.')
      if (typeof args?.run_id !== 'string')
        throw new Error('run_id must be a string. goal_quiescence_status lists the ids.')
      const run = session.runs.get(session.home.fit(args.run_id.trim(), ID))
      if (!run)
        throw new Error('No unacknowledged run has that run_id. goal_quiescence_status lists those that there are.')
      // After a reload of the connector, the guard takes a run for lost that is still going.
      const live = run.inherited && session.work.read().children.some(id => session.home.fit(id, ID) === run.child)
      if (run.state === 'running' || live) throw new Error(`That run is ${NEXT_STEP.running}.`)
      const text = await evidence(ctx, run)
      offers.set(exec.token, { run, text })
      return text
    },
  })
}

/** @param {Session} session @param {AbortSignal} signal @returns {Promise<string | undefined>} */
async function denial(session, signal) {
  const { channel, person } = session
  const goal = session.goal.current()
  if (!goal || goal.phase === 'complete') return
  const began = now()
  const impatient = () => (person.inTurn || person.waiting) && now() - began >= PATIENCE_MS
  const gate = channel.open('completion')
  try {
    while (!gate.decision && !channel.alone && !impatient() && !signal.aborted && !session.ended)
      await session.nextChange(signal)
  } finally {
    channel.close(gate)
  }
  // This process may know of more runs than a report can hold, or of one that began during the hold.
  const pending = channel.allowance.quiescence && !session.ended ? session.runs.pending() : []
  if (pending.length) return `${DENIAL}: the goal cannot be completed yet. ${list(pending)}`
  if (!channel.answer && !channel.alone && channel.allowance.quiescence && !session.ended)
    return `${DENIAL}: the guard has not yet said whether runs from before a restart are unread. Try again in a moment.`
  if (gate.decision?.action === 'deny')
    return gate.decision.message.startsWith(DENIAL) ? gate.decision.message : `${DENIAL}: ${gate.decision.message}`
}

/** @param {Run[]} pending */
function list(pending) {
  const state = (/** @type {Run} */ run) => /** @type {keyof NEXT_STEP} */ (run.state)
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
    'Deal with what they found, then call update_goal with action complete.',
  ].join('\n')
}

/**
 * Children are told to report with `send_message`, so their closing words may be only "done".
 * @param {string} tool
 * @param {any} args
 * @param {any} header
 */
function findingIn(tool, args, header) {
  return tool === 'send_message' && header.parentSession && (args?.agent_id ?? args?.target) === header.parentSession
    ? String(args.message)
    : undefined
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
