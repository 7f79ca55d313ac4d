// Listens to the HTTP responses of a model call, for the provider's own count where the harness drops it: after a
// cut stream, an empty reply or a web search. Node publishes them on diagnostics channels, so nothing is patched.
// Only the counts are ever taken from a response.
import { AsyncLocalStorage } from 'node:async_hooks'
import zlib from 'node:zlib'
import { subscribe } from './faults.mjs'

/** Of a longer response only the start is kept, which is where a provider announces the input. */
const MAX_BYTES = 8 * 2 ** 20

/** Each is told to return what it has when the input ends early. @type {Record<string, (body: Buffer) => Buffer>} */
const DECODERS = {
  gzip: body => zlib.gunzipSync(body, { finishFlush: zlib.constants.Z_SYNC_FLUSH }),
  deflate: body => zlib.inflateSync(body, { finishFlush: zlib.constants.Z_SYNC_FLUSH }),
  br: body => zlib.brotliDecompressSync(body, { finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH }),
}

/** One request, and as much of its response as has come. */
export class Exchange {
  sent = false
  /** @type {number | undefined} */
  status
  encoding = ''
  /** @type {Buffer[]} */
  chunks = []
  bytes = 0

  /** Decoded only on demand, since a call that ends well never needs it. @returns {string} */
  text() {
    const body = Buffer.concat(this.chunks)
    const decode = DECODERS[this.encoding]
    return (decode ? decode(body) : body).toString()
  }
}

/** @type {AsyncLocalStorage<Tap>} */
const running = new AsyncLocalStorage()
/** @type {WeakMap<object, Exchange>} */
const byRequest = new WeakMap()

/** Collects the requests that some work makes. */
export class Tap {
  /** @type {Exchange[]} */
  exchanges = []
  /** The model that the harness said it would search with. @type {string | undefined} */
  searchModel

  /** The tap of the work that is running now. @returns {Tap | undefined} */
  static current() {
    return running.getStore()
  }

  /** @template T @param {() => T} work @returns {T} */
  run(work) {
    return running.run(this, work)
  }

  /** The same stream, with each of its steps run under this tap. @template T @param {AsyncIterable<T>} stream */
  around(stream) {
    const iterator = stream[Symbol.asyncIterator]()
    return {
      [Symbol.asyncIterator]: () => ({
        next: () => this.run(() => iterator.next()),
        return: iterator.return?.bind(iterator),
      }),
    }
  }

  /** Ends the tap. A kept-alive socket holds on to it, and must not hold the responses too. @returns {Exchange[]} */
  take() {
    return this.exchanges.splice(0)
  }
}

/** @type {Record<string, (exchange: Exchange, message: any) => void>} */
const FOLLOWERS = {
  'undici:request:bodySent': exchange => (exchange.sent = true),
  'undici:request:headers'(exchange, { response }) {
    const headers = Array.isArray(response.headers) ? response.headers.map(String) : []
    const at = headers.findIndex((/** @type {string} */ name) => name.toLowerCase() === 'content-encoding')
    exchange.status = response.statusCode
    if (at >= 0) exchange.encoding = headers[at + 1].toLowerCase()
  },
  // Older versions of Node do not publish this one. Their calls are estimated.
  'undici:request:bodyChunkReceived'(exchange, { chunk }) {
    exchange.bytes += chunk.length
    if (exchange.bytes <= MAX_BYTES) exchange.chunks.push(chunk)
  },
}

/** @param {Tap} tap @param {any} message */
function requested(tap, { request }) {
  if (request.method !== 'POST') return
  const exchange = new Exchange()
  tap.exchanges.push(exchange)
  byRequest.set(request, exchange)
}

/** Feeds the taps until the plugin is unloaded. @param {import('./harness.mjs').Context} ctx */
export function listen(ctx) {
  ctx.effect(() => subscribe('listen to a model call', Tap.current, { 'undici:request:create': requested }))
  ctx.effect(() => subscribe('listen to a model call', ({ request }) => byRequest.get(request), FOLLOWERS))
}
