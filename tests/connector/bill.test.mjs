import assert from 'node:assert/strict'
import test from 'node:test'
import zlib from 'node:zlib'
import { PLUGIN } from './support.mjs'

const { announced, billForUncounted } = await import(new URL('bill.mjs', PLUGIN))
const { Exchange } = await import(new URL('tap.mjs', PLUGIN))

const event = data => `data: ${JSON.stringify(data)}\r\n\r\n`
const START = event({ type: 'message_start', message: { usage: { input_tokens: 5, cache_read_input_tokens: 900 } } })
const END = event({ type: 'message_delta', usage: { output_tokens: 7 } })
const ESTIMATE = { inputTokens: 1_000, outputTokens: 10 }

test('a stream that the provider finished counting is exact', () => {
  const exact = { inputTokens: 5, cacheReadTokens: 900, outputTokens: 7 }
  assert.deepEqual(billForUncounted(announced(START + END), ESTIMATE), { exact })
})

test('wherever a stream is cut after its start, the input is exact and the output an estimate', () => {
  for (let end = 0; end < END.trim().length; end++) {
    assert.deepEqual(billForUncounted(announced(START + END.slice(0, end)), ESTIMATE), {
      exact: { inputTokens: 5, cacheReadTokens: 900, outputTokens: 0 },
      estimated: { outputTokens: 10 },
    })
  }
})

test('chat completions count cached tokens within the prompt', () => {
  const usage = { prompt_tokens: 100, prompt_tokens_details: { cached_tokens: 80 }, completion_tokens: 3 }
  const text = event({ usage: null }) + event({ usage })
  assert.deepEqual(announced(text).counts, { inputTokens: 20, outputTokens: 3, cacheReadTokens: 80 })
})

test('with no count, or zeros, the whole call is an estimate', () => {
  const zeros = event({ usage: { prompt_tokens: 0, completion_tokens: 0 } })
  const outputAlone = event({ usage: { prompt_tokens: 0, completion_tokens: 10 } })
  for (const text of ['', zeros, outputAlone]) assert.deepEqual(billForUncounted(announced(text), ESTIMATE), { estimated: ESTIMATE })
})

test('a compressed response is read though its end is missing', () => {
  const encoders = { gzip: zlib.gzipSync, deflate: zlib.deflateSync, br: zlib.brotliCompressSync }
  for (const [encoding, encode] of Object.entries(encoders)) {
    const exchange = Object.assign(new Exchange(), { encoding, chunks: [encode(START + END).subarray(0, -4)] })
    assert.equal(announced(exchange.text()).counts.cacheReadTokens, 900, encoding)
  }
})
