// Enrolment without `goalguard connect`: a gateway's URL and an enrolment token give this home an identity.
import fs from 'node:fs'
import os from 'node:os'
import { orNothing } from './faults.mjs'

const TIMEOUT_MS = 15_000
const LAST_REPORTS_MS = 120_000
const USAGE = 'Give the URL of the gateway, an enrolment token, and any labels as KEY=VALUE.'
/** The statuses under 500 that may change with time alone. */
const PASSING = [408, 429]
const TLS_ERROR = /CERT|SSL|TLS|SIGNATURE|ISSUER/

/**
 * Why there is no contact. Its message names neither the URL nor a token, as it may reach a session log.
 * A lasting one holds until somebody acts.
 */
export class NoContact extends Error {
  /** @param {string} code @param {string} message @param {{ lasting: boolean }} kind */
  constructor(code, message, { lasting }) {
    super(message)
    this.code = code
    this.lasting = lasting
  }
}

/** @param {string} [code] Node's, for a connection that failed. @returns {NoContact | undefined} */
export function tlsFailure(code = '') {
  if (!TLS_ERROR.test(code)) return undefined
  const advice = 'For a private CA, run `goalguard connect` with its certificate in SSL_CERT_FILE.'
  // A captive portal causes the same error, and that passes.
  return new NoContact('tls', `TLS to the gateway failed (${code}). ${advice}`, { lasting: false })
}

/** @param {string} why */
const refused = why => new NoContact('enrolment-refused', `Enrolling failed. ${why}`, { lasting: true })

/** @param {string} why */
const postponed = why => new NoContact('unreachable', `This harness cannot enrol yet. ${why}`, { lasting: false })

/**
 * @param {import('./home.mjs').Home} home
 * @param {string[]} words The URL, the token and any labels.
 * @param {string} [rowUrl] The gateway that the connector's row names, which no other may replace.
 * @returns {Promise<{ url: string, briefing: import('./protocol.mjs').Briefing }>}
 */
export async function enrol(home, [address = '', token = '', ...labels], rowUrl) {
  const url = address.replace(/\/+$/, '')
  const wellFormed = /^https?:\/\//i.test(url) && URL.canParse(url) && /^[\x21-\x7e]+$/.test(token)
  if (!wellFormed || labels.some(label => !label.includes('='))) throw refused(USAGE)
  if (rowUrl && rowUrl !== url)
    throw refused("The goalguard row in this home's cordis.patch.yml names another gateway. Change it there.")
  const body = {
    name: os.hostname().split('.')[0],
    previous: home.text('token'),
    // With none given, an instance keeps the labels that it has.
    labels: labels.length ? Object.fromEntries(labels.map(label => label.split(/=(.*)/, 2))) : undefined,
  }
  const response = await fetch(`${url}/v1/enrol`, {
    method: 'POST',
    headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
    body: JSON.stringify(body),
    redirect: 'error',
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(error => {
    const code = error.cause?.code ?? error.name
    throw tlsFailure(code) ?? postponed(`The gateway cannot be reached (${code}).`)
  })
  const answer = await response.json().catch(() => ({}))
  if (!response.ok || typeof answer?.token !== 'string') {
    const answered = `The gateway answered ${response.status}.`
    if (response.status >= 500 || PASSING.includes(response.status)) throw postponed(answered)
    throw refused(`${answered} ${typeof answer?.detail === 'string' ? answer.detail : 'Check the URL and the labels.'}`)
  }
  home.write('url', url)
  home.write('token', answer.token)
  return { url, briefing: answer.briefing }
}

/** What `enrol` needs, from the variables that `goalguard connect` reads too. @returns {string[] | undefined} */
export function wordsFromEnvironment() {
  const { GOALGUARD_URL: url, GOALGUARD_TOKEN: given, GOALGUARD_TOKEN_FILE: file, GOALGUARD_LABELS: labels } = process.env
  if (!url || !(given || file)) return undefined
  if (!given && !fs.existsSync(file ?? '')) throw refused('GOALGUARD_TOKEN_FILE names no file.')
  const token = given || fs.readFileSync(file ?? '', 'utf8')
  return [url, token, ...(labels?.split(',') ?? [])].map(word => word.trim()).filter(Boolean)
}

/**
 * When work under this identity must stop. That is a little before it expires, so that the calls in flight and the
 * stop itself can still be reported. Only the gateway verifies a token; this reads what it says of itself.
 * @param {string} [token]
 */
export function endOfIdentity(token = '') {
  const claims = orNothing(() => JSON.parse(Buffer.from(token.split('.')[1], 'base64url').toString()))
  const { issued = 0, expires = Infinity } = claims ?? {}
  return expires - Math.min((expires - issued) / 5, LAST_REPORTS_MS)
}
