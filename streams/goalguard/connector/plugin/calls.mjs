// Every model call that a session causes is checked first, and then charged.
//
// A step's first attempt has passed `agent/pre-step`. Retries, compaction, titles and reviews are checked where they
// enter `llm/stream`. A web search calls its model without that seam, so it is checked and charged around its tool.
import { randomUUID } from 'node:crypto'
import { SEARCH, announced, billForUncounted, isCounted, sum } from './bill.mjs'
import { calibrate, estimateInput, textTokens } from './estimate.mjs'
import { observe, safely } from './faults.mjs'
import { ESTIMATED, MODEL_NAME } from './protocol.mjs'
import { admits, sizeOf } from './step.mjs'
import { Tap, listen } from './tap.mjs'

/**
 * @typedef {import('./session.mjs').Session} Session
 * @typedef {import('./harness.mjs').Agent} Agent
 * @typedef {import('./tap.mjs').Exchange} Exchange
 * @typedef {import('./bill.mjs').Counts} Counts
 * @typedef {import('./estimate.mjs').Prompt
 *   & { sessionId?: string, purpose?: string, provider: string, model: string, signal?: AbortSignal }} Request
 * @typedef {{ usage?: Counts, timed?: Counts, finish?: any, reply: string }} Seen
 */

const SEARCH_PROVIDER = 'deepseek-official'
/** The harness refuses a search tool call with more queries than this. */
const MAX_QUERIES = 4

/** @param {import('./harness.mjs').Context} ctx @param {(id: string | undefined) => Session | undefined} sessionOf */
export function watchCalls(ctx, sessionOf) {
  listen(ctx)
  ctx.on('llm/stream', (/** @type {Request} */ request, /** @type {() => AsyncIterable<any>} */ next) => {
    // A review names no session, but runs on behalf of an agent.
    const id = request.sessionId ?? ctx.agents.currentInitiator()?.id
    const session = sessionOf(id)
    return session ? streamed(session, ctx.agents.get(id) ?? session.agent, request, next) : next()
  })
  ctx.on('tools/execute', (/** @type {any} */ exec, /** @type {() => Promise<unknown>} */ next) => {
    const session = exec.name === 'web_search' && sessionOf(exec.agent?.id)
    return session ? searched(session, exec, next) : next()
  })
  observe(ctx, 'session/event', 'follow a search', (_session, { type, data }) => {
    const tap = Tap.current()
    if (tap && type === 'web/deepseek-search-llm-request') tap.searchModel = data.body.model
  })
}

/** @param {Session} session @param {Agent} agent @param {Request} request @param {() => AsyncIterable<any>} next */
async function* streamed(session, agent, request, next) {
  const { meter } = session
  const { sessionId, purpose = 'assistant', signal = new AbortController().signal } = request
  const isStep = sessionId !== undefined && purpose === 'assistant'
  const key = isStep ? agent.id : randomUUID()
  if (!isStep || !session.admitted.delete(key)) {
    const tokens = session.guard('size a call', () => sizeOf(session, agent, request))
    // A title can do without a person's own calls, and `/compact` is no turn.
    const outsideTurn = agent.status !== 'running' || purpose.includes('title')
    const kind = isStep ? 'step' : 'side-call'
    const outcome = await session.ask({ kind, agent: agent.id, key, tokens, outsideTurn }, signal)
    if (isStep) admits(session, { agent, messages: [], signal }, outcome, true)
    const refusal = refusalOf(outcome)
    if (refusal) {
      const failure = { code: 'GOALGUARD_REFUSED', message: refusal }
      yield { type: 'finish', reason: { kind: signal.aborted ? 'aborted' : 'error', failure } }
      return
    }
  }

  if (isStep && agent === session.agent) session.runs.delivered()
  const configured = agent === session.agent || isConfigured(session, request).catch(() => false)
  const tap = new Tap()
  /** @type {Seen} */
  const seen = { reply: '' }
  try {
    for await (const chunk of tap.around(next())) {
      if (chunk.type === 'usage') seen.usage = chunk.usage
      else if (chunk.type === 'finish') seen.finish = chunk.reason
      else seen.reply += chunk.text ?? chunk.argumentsDelta ?? ''
      if (chunk.type === 'usage' && !isCounted(chunk.usage)) seen.timed = announcedIn(tap.exchanges.at(-1)).timed
      // The harness logs this chunk. With the server's figures in place of its zeros, a replay of the log has them too.
      const timed = chunk.type === 'usage' && seen.timed
      yield timed ? { ...chunk, usage: { ...timed, totalTokens: sum(timed) } } : chunk
    }
  } finally {
    const model = (await configured) ? request.model : session.home.hide(request.model)
    session.guard('count a model call', () => {
      // Uploads of images come first, and the model's request is the last.
      const bill = billForStream(agent, request, seen, tap.take().at(-1))
      const counts = bill.exact ?? seen.timed
      if (isStep && counts) calibrate(agent, request, counts)
      meter.charge(modelName(session, request.provider, model), bill, isStep)
    })
    session.feed({ type: 'call-ended', key })
  }
}

/** The model and the session log get this, so it holds the code alone. @param {import('./gates.mjs').Outcome} outcome */
function refusalOf({ verdict, refusal }) {
  if (verdict === 'go' || verdict === 'answer') return undefined
  return `goalguard did not allow this model call (${refusal?.code ?? 'interrupted'}).`
}

/**
 * @param {Agent} agent
 * @param {Request} request
 * @param {Seen} seen
 * @param {Exchange | undefined} exchange
 * @returns {import('./bill.mjs').Bill}
 */
function billForStream(agent, request, { usage, timed, finish, reply }, exchange) {
  // The harness does not say how long a cache is kept, though that changes the price of writing to it.
  if (usage?.cacheWriteTokens) return { exact: { ...announcedIn(exchange).counts, ...usage } }
  if (isCounted(usage)) return { exact: usage }
  if (timed) return { estimated: timed }
  const endedWell = finish !== undefined && !finish.failure
  const gaveUp = finish?.kind !== 'error' || finish.failure?.code === 'TIMEOUT'
  if (!endedWell && !reply && !wasServed(exchange, gaveUp)) return {}
  const outputTokens = usage?.outputTokens || textTokens(reply)
  return billForUncounted(announcedIn(exchange), { ...estimateInput(agent, request), outputTokens })
}

/**
 * Whether the provider worked on a request. It bills neither one that it turned down nor one that never reached it.
 * @param {Exchange | undefined} exchange
 * @param {boolean} gaveUp The harness hung up, as opposed to the network.
 */
function wasServed(exchange, gaveUp) {
  if (exchange?.status !== undefined) return exchange.status < 300
  return gaveUp && exchange?.sent === true
}

/** @param {Exchange | undefined} exchange */
function announcedIn(exchange) {
  return announced(safely("read a provider's count", () => exchange?.text())() ?? '')
}

/** @param {Session} session @param {any} exec @param {() => Promise<unknown>} next */
async function searched(session, exec, next) {
  const { agent, signal } = exec
  const queries = Math.min(exec.arguments?.queries?.length ?? 1, MAX_QUERIES)
  const tokens = queries * (session.meter.lastSearch || sum(SEARCH))
  const key = randomUUID()
  const refusal = refusalOf(await session.ask({ kind: 'search', agent: agent.id, key, tokens }, signal))
  if (refusal) throw new Error(refusal)
  const tap = new Tap()
  try {
    return await tap.run(next)
  } finally {
    session.guard('count a search', () => {
      const exchanges = tap.take()
      // Where requests cannot be heard at all, each query is taken to have been served.
      if (!exchanges.length && tap.searchModel && !exec.signal.aborted) exchanges.length = queries
      for (const exchange of exchanges) chargeSearch(session, exchange, tap.searchModel)
    })
    session.feed({ type: 'call-ended', key })
  }
}

/** @param {Session} session @param {Exchange | undefined} exchange @param {string | undefined} searchModel */
function chargeSearch(session, exchange, searchModel) {
  if (exchange && !wasServed(exchange, true)) return
  const { counts, model } = announcedIn(exchange)
  // Other search services count only if they say that a model answered.
  if (!searchModel && !(counts && model)) return
  const name = searchModel ? modelName(session, SEARCH_PROVIDER, searchModel) : modelName(session, 'search', `${model}`)
  session.meter.charge(name, counts ? { exact: counts } : { estimated: SEARCH }, false)
  if (counts) session.meter.lastSearch = sum(counts)
}

/**
 * Whether a person gave a subagent's model its name. A workflow can ask for any name, in the model's own words.
 * @param {Session} session @param {Request} request
 */
async function isConfigured({ ctx, agent, line }, { provider, model }) {
  const { prices, listed } = line.memory.briefing
  const priced = [model, `${provider}/${model}`].some(
    name => Object.hasOwn(prices, name) || Object.hasOwn(listed, name),
  )
  if (priced || model === agent.session.requestHeader?.()?.config.model) return true
  return (await ctx.get('llm').listModels(provider)).some((/** @type {{ id: string }} */ { id }) => id === model)
}

/** @param {Session} session @param {string} provider @param {string} model */
function modelName({ home }, provider, model) {
  // A local model may be named by its file, and paths stay on the host.
  const name = `${provider}/${/^[/~.]|^[A-Za-z]:/.test(model) ? home.hide(model) : model}`
  return MODEL_NAME.test(name + ESTIMATED) ? name : home.hide(name)
}
