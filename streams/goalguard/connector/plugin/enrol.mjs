// Enrolment without `goalguard connect`: a gateway's URL and an enrolment token give this home an identity.
import fs from 'node:fs'
import os from 'node:os'

const TIMEOUT_MS = 15_000
const USAGE = 'Give the URL of the gateway, an enrolment token, and any labels as KEY=VALUE.'

/**
 * @param {import('./home.mjs').Home} home
 * @param {string[]} words The URL, the token and any labels.
 * @returns {Promise<{ url: string, briefing: import('./protocol.mjs').Briefing }>}
 *   Errors name neither the URL nor the token, as they may reach a session log.
 */
export async function enrol(home, [address = '', token = '', ...labels]) {
  const url = address.replace(/\/+$/, '')
  const wellFormed = /^https?:\/\//i.test(url) && URL.canParse(url) && /^[\x21-\x7e]+$/.test(token)
  if (!wellFormed || labels.some(label => !label.includes('='))) throw new Error(USAGE)
  const body = {
    name: os.hostname().split('.')[0],
    previous: home.token(),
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
    throw new Error(`The gateway cannot be reached (${error.cause?.code ?? error.name}).`)
  })
  const answer = await response.json().catch(() => ({}))
  if (!response.ok || typeof answer?.token !== 'string') {
    const why = typeof answer?.detail === 'string' ? answer.detail : 'Check the URL and the labels.'
    throw new Error(`The gateway answered ${response.status}. ${why}`)
  }
  home.keepEnrolment(url, answer.token)
  return { url, briefing: answer.briefing }
}

/** What `enrol` needs, from the variables that `goalguard connect` reads too. @returns {string[] | undefined} */
export function wordsFromEnvironment() {
  const { GOALGUARD_URL: url, GOALGUARD_TOKEN: given, GOALGUARD_TOKEN_FILE: file, GOALGUARD_LABELS: labels } = process.env
  if (!url || !(given || file)) return
  const token = given || fs.readFileSync(file ?? '', 'utf8')
  return [url, token, ...(labels?.split(',') ?? [])].map(word => word.trim()).filter(Boolean)
}
