// Estimates the tokens of a request from its text, for the gates before it is sent, and for its bill if the provider
// gives no count. `replay/logs/estimate.py` does the same sums on a log, so that replay agrees with what was booked.
//
// Tokenizers differ, so a size is only a first guess. Once an agent's call has been counted by the provider, later
// requests start from that count, and only the text that was added since is estimated.

/**
 * @typedef {import('./bill.mjs').Counts} Counts
 * @typedef {{ type?: string, text?: string, name?: string, arguments?: string, content?: Content }} Block
 * @typedef {string | readonly Block[]} Content
 * @typedef {{ model?: string, system?: Content, messages?: readonly { content: Content }[], tools?: object }} Prompt
 */

/** A longer text is judged by this many of its characters, so that its length costs no time. */
const SAMPLES = 256
/** Multiples of the golden ratio never fall in step with the columns of a table. */
const GOLDEN = 0.6180339887498949
const MESSAGE_TOKENS = 4
const IMAGE_TOKENS = 1_000

/** The harness freezes messages and uses them again in each request. @type {WeakMap<object, number>} */
const sizes = new WeakMap()
/** Each agent's latest counted step. @type {WeakMap<object, { model?: string, size: number, counts: Counts }>} */
const counted = new WeakMap()

/** Hundredths of a token, as measured with DeepSeek's and SmolLM's tokenizers. @param {number} code */
function weight(code) {
  if (code >= 0x800) return 75 // Chinese, Japanese, Korean and symbols
  if (code >= 0x80) return 35 // other alphabets
  if (code >= 0x61 && code <= 0x7a) return 21 // a to z
  if (code >= 0x30 && code <= 0x39) return 100 // digits
  return code === 0x20 ? 10 : 58
}

/** @param {string} text */
export function textTokens(text) {
  const samples = Math.min(text.length, SAMPLES)
  const stride = text.length / samples
  let total = 0
  for (let n = 0; n < samples; n++) total += weight(text.charCodeAt(Math.floor((n + ((n * GOLDEN) % 1)) * stride)))
  return samples && Math.ceil((total * stride) / 100)
}

/** @param {Content} content @returns {number} */
function contentTokens(content = '') {
  if (typeof content === 'string') return textTokens(content)
  let total = 0
  for (const block of content) {
    if (block.type === 'image') total += IMAGE_TOKENS
    else total += textTokens(block.text ?? block.arguments ?? '') + contentTokens(block.content)
  }
  return total
}

/** @param {Prompt} prompt */
function sizeOf({ system, messages = [], tools }) {
  if (tools && !sizes.has(tools)) sizes.set(tools, textTokens(JSON.stringify(tools)))
  let total = contentTokens(system) + (sizes.get(tools ?? {}) ?? 0)
  for (const message of messages) {
    if (!sizes.has(message)) sizes.set(message, MESSAGE_TOKENS + contentTokens(message.content))
    total += sizes.get(message) ?? 0
  }
  return total
}

/** Notes the provider's count of an agent's step. @param {object} agent @param {Prompt} prompt @param {Counts} counts */
export function calibrate(agent, prompt, counts) {
  counted.set(agent, { model: prompt.model, size: sizeOf(prompt), counts })
}

/**
 * The input of a request. As much of it is taken to be cached as was in the agent's latest counted step.
 * @param {object} agent
 * @param {Prompt} prompt
 * @returns {{ inputTokens: number, cacheReadTokens: number }}
 */
export function estimateInput(agent, prompt) {
  const size = sizeOf(prompt)
  const last = counted.get(agent)
  if (!last?.size || last.model !== prompt.model) return { inputTokens: size, cacheReadTokens: 0 }
  const { inputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0 } = last.counts
  const tokens = inputTokens + cacheReadTokens + cacheWriteTokens
  const ratio = tokens / last.size
  if (size < last.size) return { inputTokens: Math.ceil(size * ratio), cacheReadTokens: 0 }
  // A server may drop the tools or add a prompt of its own, which says nothing of how it counts new text.
  const added = Math.ceil((size - last.size) * Math.min(Math.max(ratio, 1), 2))
  return { inputTokens: tokens - cacheReadTokens + added, cacheReadTokens }
}

/**
 * The request of an agent's next step, as far as `agent/pre-step` can know it. Before an agent's first step the harness
 * has not yet added the system prompt and the tools.
 * @param {import('./harness.mjs').Agent} agent
 * @param {readonly { content: Content }[]} messages Those that the step is about to add.
 * @returns {Prompt}
 */
export function nextPrompt({ session }, messages) {
  const header = session.requestHeader?.()
  const history = session.deriveMessages?.() ?? []
  return { model: header?.config.model, system: header?.system, tools: header?.tools, messages: history.concat(messages) }
}
