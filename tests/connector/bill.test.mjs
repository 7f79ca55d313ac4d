import assert from 'node:assert/strict'
import test from 'node:test'
import zlib from 'node:zlib'
import { PLUGIN } from './support.mjs'

const { announced, billForCut } = await import(new URL('bill.mjs', PLUGIN))
const { Exchange } = await import(new URL('tap.mjs', PLUGIN))

const event = data => `data: ${JSON.stringify(data)}\r\n\r\n`
const START = event({ type: 'message_start', message: { usage: { input_tokens: 5, cache_read_input_tokens: 900 } } })
const END = event({ type: 'message_delta', usage: { output_tokens: 7 } })
const CALL = { request: 'x'.repeat(3_998), replyCharacters: 40 }

test('a stream that the provider finished counting is exact', () => {
  const exact = { inputTokens: 5, cacheReadTokens: 900, outputTokens: 7 }
  assert.deepEqual(billForCut(announced(START + END), CALL), { exact })
})

test('wherever a stream is cut after its start, the input is exact and the output an estimate', () => {
  for (let end = 0; end < END.trim().length; end++) {
    assert.deepEqual(billForCut(announced(START + END.slice(0, end)), CALL), {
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

test("with no count, the prompt is the last step's, or as long as its text if that is more", () => {
  const estimate = previous => billForCut(announced(''), { ...CALL, previous }).estimated
  assert.deepEqual(estimate(), { inputTokens: 1_000, outputTokens: 10 })
  assert.deepEqual(estimate({ cacheReadTokens: 600 }), { inputTokens: 400, cacheReadTokens: 600, outputTokens: 10 })
  assert.deepEqual(estimate({ inputTokens: 50_000, outputTokens: 9 }), { inputTokens: 50_000, outputTokens: 10 })
})

test('a compressed response is read though its end is missing', () => {
  const encoders = { gzip: zlib.gzipSync, deflate: zlib.deflateSync, br: zlib.brotliCompressSync }
  for (const [encoding, encode] of Object.entries(encoders)) {
    const exchange = Object.assign(new Exchange(), { encoding, chunks: [encode(START + END).subarray(0, -4)] })
    assert.equal(announced(exchange.text()).counts.cacheReadTokens, 900, encoding)
  }
})
