// The one WebSocket to the gateway: it reconnects, sends the outbox in order and hands on what comes back.
//
// `contact` says how the link stands, and the listener hears each change. The link never gives up: it retries in
// every state, since a token may be replaced or a gateway mended at any time.
//
//   enrolling   the home has no identity yet, and the environment has what it needs to get one
//   down        it has one, and there is no connection
//   up          the gateway has welcomed it
//   failed      no retry can succeed until somebody acts
import { AsyncLocalStorage } from 'node:async_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { now } from './clock.mjs'
import { NoContact, endOfIdentity, enrol, tlsFailure, wordsFromEnvironment } from './enrol.mjs'
import { safely, subscribe, warn } from './faults.mjs'
import { PATH, PROTOCOL } from './protocol.mjs'
import { hearAsked } from './request.mjs'

/**
 * @typedef {import('./protocol.mjs').Report} Report
 * @typedef {{ socket?: WebSocket, wire?: import('node:net').Socket, status?: number, error?: string,
 *   token?: string }} Attempt
 * @typedef {{ state: 'enrolling' | 'up' | 'down' | 'failed', code?: string, message?: string }} Contact
 * @typedef {object} Listener
 * @property {(contact: Contact) => void} contact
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
const TO_ENROL = 'To enrol it, run `goalguard connect`. In a session, `/guard connect URL TOKEN` does the same.'
const LASTING = { lasting: true }
const NOT_ENROLLED = new NoContact('not-enrolled', `This harness is not enrolled. ${TO_ENROL}`, LASTING)
const EXPIRED = new NoContact('identity-expired', `This harness's identity has expired. ${TO_ENROL}`, LASTING)
const BAD_URL = new NoContact('bad-url', `The gateway's URL cannot be used. ${TO_ENROL}`, LASTING)
/** @param {string} reason May be empty. */
function refusedIdentity(reason) {
  const message = `The gateway refused this harness's token${reason && ` (${reason})`}. ${TO_ENROL}`
  return new NoContact('identity-refused', message, LASTING)
}

/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1

// The standard WebSocket shows neither its TCP socket, which must not keep the process alive, nor why a
// handshake failed. Node publishes both, and the async context tells ours from the harness's own requests.
/** @type {AsyncLocalStorage<Attempt>} */
const dialling = new AsyncLocalStorage()
/** @type {Record<string, (attempt: Attempt, message: any) => void>} */
const TAPS = {
  'net.client.socket': (attempt, { socket }) => (attempt.wire = socket.unref()),
  'undici:request:headers': (attempt, { response }) => (attempt.status = response.statusCode),
  'undici:client:connectError': (attempt, { error }) => (attempt.error = error.code),
}

export class Link {
  /** @type {object | undefined} */
  hello
  /** Set while the gateway has welcomed us. @type {{ instance: string } | undefined} */
  welcome
  /** @type {Contact} */
  contact
  /** Why `/guard connect` last failed, which is why a home with no identity has none. @type {NoContact} */
  #notEnrolled = NOT_ENROLLED
  /** The request to enrol from the environment that is under way. @type {Promise<unknown> | undefined} */
  #enrolling
  /** @type {NodeJS.Timeout | undefined} */
  #expiry
  #home
  #rowUrl
  /** @type {Attempt | undefined} */
  #attempt
  /** @type {NodeJS.Timeout | undefined} */
  #retry
  /** @type {(() => void) | undefined} */
  #untap
  /** When a pulse last said that the gateway and a worker are there. */
  pulsedAt = -Infinity
  #frames = 0
  #failures = 0
  #downSince = now()
  #waitingSince = now()

  /**
   * @param {string | undefined} rowUrl The gateway that the connector's row names, if it does.
   * @param {import('./home.mjs').Home} home
   * @param {import('./outbox.mjs').Outbox} outbox
   * @param {Listener} listener
   */
  constructor(rowUrl, home, outbox, listener) {
    this.#rowUrl = rowUrl
    this.#home = home
    this.url = rowUrl ?? safely('read its URL', () => home.text('url'))() ?? ''
    this.outbox = outbox
    this.listener = listener
    /** Whether the home had an identity at the latest attempt to connect. */
    this.enrolled = Boolean(safely('read its token', () => home.text('token'))())
    this.contact = { state: this.enrolled ? 'down' : 'enrolling' }
  }

  /** For `/guard connect`. Open the link again afterwards. @param {string[]} words */
  async enrol(words) {
    try {
      const { url, briefing } = await enrol(this.#home, words, this.#rowUrl)
      this.url = url
      this.listener.brief(briefing)
    } catch (error) {
      if (error instanceof NoContact && this.contact.state === 'failed' && !this.enrolled) {
        this.#notEnrolled = new NoContact(error.code, error.message, LASTING)
        this.#announce(this.#notEnrolled)
      }
      throw error
    }
  }

  /** Connects, or connects again to say something else. @param {object} hello */
  open(hello) {
    this.#stop()
    this.hello = hello
    this.#untap = subscribe('watch its connection', () => dialling.getStore(), TAPS)
    this.outbox.tend()
    void this.#start()
  }

  /** Since when there has been no connection, if there is none. */
  get downSince() {
    return this.welcome ? undefined : this.#downSince
  }

  /** There is no connection, and that is not merely because the first attempt is still under way. */
  get unreachable() {
    return !this.welcome && this.#failures > 0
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
    if (this.#attempt?.socket && expecting && now() - this.#waitingSince > STALL_MS) this.#lost(this.#attempt)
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
    this.#untap?.()
  }

  /** One attempt at contact: it enrols if it must and can, and then dials. It never rejects. */
  async #start() {
    /** @type {Attempt} */
    const attempt = (this.#attempt = {})
    try {
      const token = this.#home.text('token')
      // An identity is renewed only before its first use, as on a runner whose home was cached.
      const unusable = !token || (!this.#frames && endOfIdentity(token) <= Date.now())
      const words = unusable && wordsFromEnvironment()
      if (words) await (this.#enrolling ??= this.enrol(words).finally(() => (this.#enrolling = undefined)))
      if (this.#attempt === attempt) this.#dial(attempt)
    } catch (error) {
      if (error instanceof NoContact) return this.#lost(attempt, error)
      const { code, name, message } = /** @type {NodeJS.ErrnoException} */ (error)
      warn(`cannot connect to ${this.url}: ${message}`)
      this.#lost(attempt, new NoContact('cannot-connect', `Connecting failed (${code ?? name}).`, { lasting: false }))
    }
  }

  /** @param {Attempt} attempt */
  #dial(attempt) {
    // It is read for each connection, so that enrolling again needs no restart.
    const token = (attempt.token = this.#home.text('token'))
    this.enrolled = Boolean(token)
    if (!token || !this.url) throw this.#notEnrolled
    // A bad header would be quoted in the error, and so on standard error.
    if (/[^\x21-\x7e]/.test(token)) throw refusedIdentity('its file holds more than a token')
    const address = this.url.replace(/^http/i, 'ws').replace(/\/*$/, PATH)
    if (!/^wss?:/i.test(address) || !URL.canParse(address)) throw BAD_URL
    this.#home.trustItsCa()
    this.#waitingSince = now()
    const options = /** @type {any} */ ({ protocols: [PROTOCOL], headers: { authorization: `Bearer ${token}` } })
    const socket = (attempt.socket = dialling.run(attempt, () => new WebSocket(address, options)))
    const on = (/** @type {string} */ type, /** @type {(event: any) => void} */ handle) =>
      socket.addEventListener(
        type,
        safely('talk to the gateway', event => {
          if (this.#attempt === attempt) dialling.exit(handle, event)
        }),
      )
    on('open', () => socket.send(JSON.stringify({ type: 'hello', ...this.hello })))
    on('message', ({ data }) => this.#receive(JSON.parse(data)))
    on('close', ({ code, reason }) => {
      if (!REFUSALS.includes(attempt.status ?? code)) return this.#lost(attempt, tlsFailure(attempt.error))
      this.#lost(attempt, endOfIdentity(token) <= Date.now() ? EXPIRED : refusedIdentity(reason))
    })
  }

  /** @param {Attempt} attempt @param {NoContact} [cause] */
  #lost(attempt, cause) {
    if (this.#attempt !== attempt) return
    this.#hangUp()
    const longest = cause?.lasting ? RETRY_MS.refused : RETRY_MS.last
    const ceiling = Math.min(RETRY_MS.first * 2 ** this.#failures++, longest)
    // Jitter, so that a fleet does not come back all at once.
    this.#retry = setTimeout(() => void this.#start(), ceiling * (0.25 + 0.75 * Math.random())).unref()
    this.#announce(cause)
  }

  /** Works out `contact`, and says so if it has changed. @param {NoContact} [cause] */
  #announce(cause) {
    /** @type {Contact['state']} */
    let state = this.enrolled ? 'down' : 'enrolling'
    if (this.welcome) state = 'up'
    if (cause?.lasting) state = 'failed'
    if (state === this.contact.state && cause?.message === this.contact.message) return
    this.contact = { state, code: cause?.code, message: cause?.message }
    if (cause) warn(cause.message)
    safely('follow its contact', () => this.listener.contact(this.contact))()
  }

  /** The connection stays open past that moment, for the last reports. @param {number} timeOfDay The gateway's. */
  #failWhenIdentityEnds(timeOfDay) {
    clearTimeout(this.#expiry)
    const leftMs = endOfIdentity(this.#attempt?.token) - timeOfDay
    if (leftMs < MAX_TIMER_MS) this.#expiry = setTimeout(() => this.#announce(EXPIRED), Math.max(leftMs, 0)).unref()
  }

  #hangUp() {
    const { socket, wire } = this.#attempt ?? {}
    if (this.welcome) this.#downSince = now()
    this.#attempt = this.welcome = undefined
    clearTimeout(this.#expiry)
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
    if (frame.type === 'briefing') {
      this.#failWhenIdentityEnds(frame.at)
      return this.listener.brief(frame)
    }
    if (frame.type === 'sync') return this.listener.sync(frame.control)
    this.#waitingSince = now()
    if (frame.type === 'welcome') {
      this.welcome = frame
      this.outbox.readdress(frame.instance, this.listener.enrolled(frame.instance))
      // These waited for a connection, and the heartbeats that follow ask the same.
      for (const entry of this.outbox.entries) entry.report = { ...entry.report, heartbeat: false }
      this.#pump()
      this.#announce()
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
