// The one WebSocket to the gateway: it reconnects, sends the outbox in order and hands on what comes back.
import { AsyncLocalStorage } from 'node:async_hooks'
import diagnostics from 'node:diagnostics_channel'
import { setTimeout as sleep } from 'node:timers/promises'
import { now } from './clock.mjs'
import { safely, warn } from './faults.mjs'
import { PATH, PROTOCOL } from './protocol.mjs'
import { hearAsked } from './request.mjs'

/**
 * @typedef {import('./protocol.mjs').Report} Report
 * @typedef {{ socket?: WebSocket, wire?: import('node:net').Socket, status?: number }} Attempt
 * @typedef {object} Listener
 * @property {(control: number) => void} sync The guard wants to hear from every session.
 * @property {(answer: import('./protocol.mjs').Answer) => void} answer
 * @property {(briefing: import('./protocol.mjs').Briefing) => void} brief
 * @property {(instance: string) => string[]} enrolled Returns the meters that were ended, as another instance's.
 * @property {(report: Report, instance: string) => void} acked
 * @property {(report: Report) => boolean} awaits Whether the report's gate is still open.
 */

const MAX_UNACKED = 64
const STALL_MS = 10_000
const RETRY_MS = { first: 250, last: 5_000, refused: 30_000 }
/** The SDK gives the harness one second to exit. */
const FLUSH_MS = 700
const REFUSALS = [401, 403, 4401, 4403]

// The standard WebSocket shows neither its TCP socket, which must not keep the process alive, nor the status of
// a refused handshake. Node publishes both, and the async context tells ours from the harness's own requests.
/** @type {AsyncLocalStorage<Attempt>} */
const dialling = new AsyncLocalStorage()
/** @type {Record<string, (attempt: Attempt, message: any) => void>} */
const TAPS = {
  'net.client.socket': (attempt, { socket }) => (attempt.wire = socket.unref()),
  'undici:request:headers': (attempt, { response }) => (attempt.status = response.statusCode),
}

export class Link {
  /** @type {object | undefined} */
  hello
  /** Set while the gateway has welcomed us. @type {{ instance: string } | undefined} */
  welcome
  /** Why no connection can succeed until somebody acts. @type {string | undefined} */
  refusal
  /** @type {Attempt | undefined} */
  #attempt
  /** @type {NodeJS.Timeout | undefined} */
  #retry
  /** @type {(() => void)[]} */
  #untap = []
  /** When a pulse last said that the gateway and a worker are there. */
  pulsedAt = -Infinity
  #frames = 0
  #failures = 0
  #downSince = now()
  #waitingSince = now()

  /**
   * @param {string} url
   * @param {() => string | undefined} token
   * @param {import('./outbox.mjs').Outbox} outbox
   * @param {Listener} listener
   */
  constructor(url, token, outbox, listener) {
    this.url = url
    this.token = token
    this.outbox = outbox
    this.listener = listener
  }

  /** Connects, or connects again to say something else. @param {object} hello */
  open(hello) {
    this.#stop()
    this.hello = hello
    this.#untap = Object.entries(TAPS).map(([name, tap]) => {
      const listen = safely('watch its connection', message => {
        const attempt = dialling.getStore()
        if (attempt) tap(attempt, message)
      })
      diagnostics.subscribe(name, listen)
      return () => diagnostics.unsubscribe(name, listen)
    })
    this.outbox.tend()
    this.#dial()
  }

  /** How long there has been no connection. */
  get downMs() {
    return this.welcome ? 0 : now() - this.#downSince
  }

  /** @param {Report} report @param {boolean} kept @param {import('./meter.mjs').Paid} [paid] */
  post(report, kept, paid) {
    if (!kept && !this.welcome) return
    this.outbox.add(report, kept, paid)
    this.#pump()
  }

  /** @param {object} frame */
  send(frame) {
    if (this.welcome) this.#attempt?.socket?.send(JSON.stringify(frame))
  }

  /** Called on a timer. A socket that died with the network, as in a laptop's sleep, never says so. */
  tend() {
    const expecting = !this.welcome || this.outbox.entries.some(entry => entry.sent)
    if (this.#attempt && expecting && now() - this.#waitingSince > STALL_MS) this.#lost(this.#attempt)
    this.outbox.tend()
    if (this.welcome) this.outbox.readdress(this.welcome.instance, [])
    this.#pump()
  }

  /** Gives the last reports a moment to reach Kafka. Any that do not are left for the next process. */
  async close() {
    const deadline = now() + FLUSH_MS
    while (this.#attempt && this.outbox.entries.some(entry => entry.kept) && now() < deadline) await sleep(5)
    this.#stop()
  }

  #stop() {
    this.#hangUp()
    clearTimeout(this.#retry)
    for (const untap of this.#untap) untap()
  }

  #dial() {
    /** @type {Attempt} */
    const attempt = (this.#attempt = {})
    this.#waitingSince = now()
    const { url, hello, token } = this
    try {
      const secret = token()
      if (!secret || !url) return this.#lost(attempt, 'this harness is not enrolled')
      // A bad header would be quoted in the error, and so on standard error.
      if (/[^\x21-\x7e]/.test(secret)) return this.#lost(attempt, 'the token file holds more than a token')
      const address = url.replace(/^http/i, 'ws').replace(/\/*$/, PATH)
      const options = { protocols: [PROTOCOL], headers: { authorization: `Bearer ${secret}` } }
      const socket = (attempt.socket = dialling.run(
        attempt,
        () => new WebSocket(address, /** @type {any} */ (options)),
      ))
      const on = (/** @type {string} */ type, /** @type {(event: any) => void} */ handle) =>
        socket.addEventListener(
          type,
          safely('talk to the gateway', event => {
            if (this.#attempt === attempt) dialling.exit(handle, event)
          }),
        )
      on('open', () => socket.send(JSON.stringify({ type: 'hello', ...hello })))
      on('message', ({ data }) => this.#receive(JSON.parse(data)))
      on('close', ({ code, reason }) => {
        const refused = REFUSALS.includes(attempt.status ?? code)
        this.#lost(attempt, refused ? `the gateway refused this harness's token${reason && ` (${reason})`}` : undefined)
      })
    } catch (error) {
      warn(`cannot connect to ${url}: ${/** @type {Error} */ (error).message}`)
      this.#lost(attempt, "the gateway's URL cannot be used")
    }
  }

  /** @param {Attempt} attempt @param {string} [refusal] */
  #lost(attempt, refusal) {
    if (this.#attempt !== attempt) return
    this.#hangUp()
    this.refusal =
      refusal && `${refusal}. To enrol it, run \`goalguard connect\` or type \`/guard connect URL TOKEN\`.`
    if (this.refusal) warn(this.refusal)
    const ceiling = Math.min(RETRY_MS.first * 2 ** this.#failures++, refusal ? RETRY_MS.refused : RETRY_MS.last)
    // Jitter, so that a fleet does not come back all at once.
    this.#retry = setTimeout(
      safely('connect', () => this.#dial()),
      ceiling * (0.25 + 0.75 * Math.random()),
    ).unref()
  }

  #hangUp() {
    const { socket, wire } = this.#attempt ?? {}
    if (this.welcome) this.#downSince = now()
    this.#attempt = this.welcome = undefined
    socket?.close()
    wire?.destroy()
    this.outbox.rewind()
  }

  /** @param {any} frame */
  #receive(frame) {
    this.#frames = frame.type === 'welcome' ? 1 : this.#frames + 1
    if (frame.type === 'pulse') return this.#pulse(frame)
    if (frame.type === 'answer') return this.listener.answer(frame)
    if (frame.type === 'asked') return hearAsked(frame)
    if (frame.type === 'briefing') return this.listener.brief(frame)
    if (frame.type === 'sync') return this.listener.sync(frame.control)
    this.#waitingSince = now()
    if (frame.type === 'welcome') {
      this.welcome = frame
      this.refusal = undefined
      this.outbox.readdress(frame.instance, this.listener.enrolled(frame.instance))
      // These waited for a connection, and the heartbeats that follow ask the same.
      for (const entry of this.outbox.entries) entry.report = { ...entry.report, heartbeat: false }
      this.#pump()
      return this.listener.sync(frame.control)
    }
    if (frame.type === 'refused') warn(`the gateway refused a report: ${frame.cause}`)
    this.#failures = 0
    const report = this.outbox.remove(frame.meter, frame.seq)
    if (report && frame.type === 'ack' && this.welcome) this.listener.acked(report, this.welcome.instance)
    this.#pump()
  }

  /** If a frame has gone missing, every session asks again. @param {{ frames: number, control: number }} pulse */
  #pulse({ frames, control }) {
    this.pulsedAt = now()
    if (this.#frames === frames + 1) return
    this.#frames = frames + 1
    this.listener.sync(control)
  }

  #pump() {
    if (!this.welcome) return
    const { entries } = this.outbox
    for (const entry of entries.slice(0, MAX_UNACKED)) {
      if (entry.sent) continue
      if (!entries[0].sent) this.#waitingSince = now()
      entry.sent = true
      const over = entry.report.gate && !this.listener.awaits(entry.report)
      const report = over ? { ...entry.report, gate: undefined, heartbeat: false } : entry.report
      this.send({ type: 'report', ageMs: Math.max(Date.now() - entry.at, 0), report })
    }
  }
}
