// What a model call cost when the harness does not say: the provider's own figures, and an estimate of the rest.

/**
 * Token counts under the harness's names. The buckets do not overlap.
 * @typedef {{ inputTokens?: number, outputTokens?: number, cacheReadTokens?: number, cacheWriteTokens?: number }} Counts
 * @typedef {{ exact?: Counts, estimated?: Counts }} Bill
 * @typedef {{ counts?: Counts, final: boolean, model?: string }} Announced
 *   `final` means that the provider has counted the output too.
 */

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
  const documents = text.trimStart().startsWith('{') ? [text] : text.split('\n').filter(line => line.includes('"usage"'))
  /** @type {Announced} */
  const found = { final: false }
  for (const document of documents) {
    let event
    try {
      event = JSON.parse(document.replace(/^data:/, ''))
    } catch {
      continue // The response was cut here.
    }
    const usage = event.usage ?? event.message?.usage
    if (!usage) continue
    found.counts = { ...found.counts, ...countsOf(usage) }
    found.final = event.type !== 'message_start'
    found.model = event.model
  }
  return sum(found.counts) > 0 ? found : { final: false }
}

/** Only the buckets that the provider names, since a later event adds to an earlier one. @param {any} usage */
function countsOf(usage) {
  const cached = usage.prompt_cache_hit_tokens ?? usage.prompt_tokens_details?.cached_tokens
  const counts = {
    inputTokens: usage.input_tokens ?? usage.prompt_tokens - (cached ?? 0),
    outputTokens: usage.output_tokens ?? usage.completion_tokens,
    cacheReadTokens: usage.cache_read_input_tokens ?? cached,
    cacheWriteTokens: usage.cache_creation_input_tokens,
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
