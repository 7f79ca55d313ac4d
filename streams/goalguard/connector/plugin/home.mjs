// What the connector keeps in $DSH_HOME/goalguard, apart from the outbox and its memory.
import { createHmac, randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import tls from 'node:tls'
import { safely } from './faults.mjs'

const KEY_BYTES = 32
const PRIVATE = { mode: 0o600 }

export class Home {
  #key = randomBytes(KEY_BYTES)
  #trusted = ''

  /** @param {string} directory */
  constructor(directory) {
    this.directory = directory
    safely('keep its hash key', () => {
      fs.mkdirSync(directory, { recursive: true, mode: 0o700 })
      const kept = this.read('key')
      if (kept?.length === KEY_BYTES) this.#key = kept
      else this.write('key', this.#key)
    })()
  }

  /**
   * Adds the authorities that the installer was given to those of this process, as NODE_EXTRA_CA_CERTS would.
   * The standard WebSocket has no option for them.
   */
  trustItsCa() {
    const text = this.text('ca.pem') ?? ''
    if (text === this.#trusted) return
    this.#trusted = text
    const certificates = text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []
    tls.setDefaultCACertificates([...tls.getCACertificates(), ...certificates])
  }

  /** The key never leaves the host, so nobody else can test a guess against a hash. @param {string} text */
  hash(text) {
    return createHmac('sha256', this.#key).update(text).digest('hex')
  }

  /**
   * `name` if the schema allows it, and otherwise its hash: a refused report would leave the session unguarded.
   * @param {string} name
   * @param {RegExp} pattern
   */
  fit(name, pattern) {
    return pattern.test(name) ? name : this.hide(name)
  }

  /** @param {string} name */
  hide(name) {
    return `hash-${this.hash(name).slice(0, 24)}`
  }

  /** @param {string} name */
  read(name) {
    const file = path.join(this.directory, name)
    return fs.existsSync(file) ? fs.readFileSync(file) : undefined
  }

  /** @param {string} name */
  text(name) {
    return this.read(name)?.toString().trim()
  }

  /**
   * Whole or not at all, since other processes share the home.
   * @param {string} name
   * @param {string | Buffer} content
   */
  write(name, content) {
    const file = path.join(this.directory, name)
    fs.writeFileSync(`${file}.${process.pid}`, content, PRIVATE)
    fs.renameSync(`${file}.${process.pid}`, file)
  }
}
