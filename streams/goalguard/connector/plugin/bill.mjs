// What a model call cost when the harness does not say: the provider's own figures, and an estimate of the rest.
import { orNothing } from './faults.mjs'

/**
 * Token counts under the harness's names. The buckets do not overlap.
 * @typedef {{ inputTokens?: number, outputTokens?: number, cacheReadTokens?: number, cacheWriteTokens?: number,
 *   hourCacheTokens?: number, searches?: number }} Counts
 *   The last two are ours: the cache writes that are kept for an hour, and the web searches that the provider ran.
 * @typedef {{ exact?: Counts, estimated?: Counts }} Bill
 * @typedef {{ counts?: Counts, final: boolean, model?: string, timed?: Counts }} Announced
 *   `final` means that the provider has counted the output too. `timed` comes from the speeds that llama.cpp reports
 *   even when it reports no usage. No size could replace that, as it drops the tools of a model that cannot use them.
 */

const COUNTS = /"(usage|timings)"/
/** A guess at one search query, whose model reads several pages of results. @type {Counts} */
export const SEARCH = { inputTokens: 9_500, outputTokens: 500 }

/** @param {Counts} [counts] */
export function sum({ inputTokens = 0, outputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0 } = {}) {
  return inputTokens + outputTokens + cacheReadTokens + cacheWriteTokens
}

/**
 * Reads the provider's counts from a response of the Messages or the chat-completions protocol.
 * @param {string} text A JSON document or an event stream, which may end anywhere.
 * @returns {Announced}
 */
export function announced(text) {
  const documents = text.trimStart().startsWith('{') ? [text] : text.split('\n').filter(line => COUNTS.test(line))
  /** @type {Announced} */
  const found = { final: false }
  for (const document of documents) {
    const event = orNothing(() => JSON.parse(document.replace(/^data:/, '')))
    if (!event) continue // The response was cut here.
    const { prompt_n: inputTokens, predicted_n: outputTokens, cache_n: cacheReadTokens = 0 } = event.timings ?? {}
    const timed = { inputTokens, outputTokens, cacheReadTokens }
    if (Object.values(timed).every(Number.isSafeInteger) && isCounted(timed)) found.timed = timed
    const usage = event.usage ?? event.message?.usage
    if (!usage) continue
    found.counts = { ...found.counts, ...countsOf(usage) }
    found.final = event.type !== 'message_start'
    found.model = event.model
  }
  return sum(found.counts) > 0 ? found : { final: false, timed: found.timed }
}

/** Only the buckets that the provider names, since a later event adds to an earlier one. @param {any} usage */
function countsOf(usage) {
  const cached = usage.prompt_cache_hit_tokens ?? usage.prompt_tokens_details?.cached_tokens
  const counts = {
    inputTokens: usage.input_tokens ?? usage.prompt_tokens - (cached ?? 0),
    outputTokens: usage.output_tokens ?? usage.completion_tokens,
    cacheReadTokens: usage.cache_read_input_tokens ?? cached,
    cacheWriteTokens: usage.cache_creation_input_tokens,
    hourCacheTokens: usage.cache_creation?.ephemeral_1h_input_tokens,
    searches: usage.server_tool_use?.web_search_requests,
  }
  return Object.fromEntries(Object.entries(counts).filter(([, tokens]) => Number.isFinite(tokens)))
}

/** Whether the provider counted the call. No prompt is empty, so zeros are no count. @param {Counts} [counts] */
export function isCounted(counts) {
  return sum({ ...counts, outputTokens: 0 }) > 0
}

/**
 * The bill for a call that the provider served, and that ended with no count from the harness.
 * @param {Announced} said
 * @param {Counts} estimate
 * @returns {Bill}
 */
export function billForUncounted(said, estimate) {
  if (!isCounted(said.counts)) return { estimated: estimate }
  if (said.final) return { exact: said.counts }
  return { exact: { ...said.counts, outputTokens: 0 }, estimated: { outputTokens: estimate.outputTokens } }
}
