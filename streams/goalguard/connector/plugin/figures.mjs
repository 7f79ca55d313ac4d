// Gauges and times as a person reads them.

/**
 * @typedef {import('./protocol.mjs').Gauge} Gauge
 * @typedef {{ label: string, figure: string, resets?: string, fraction: number | null, near: boolean,
 *   shared: boolean }} Reading
 */

export const MICROS_PER_USD = 1_000_000
const NEAR = 0.8
/** The model is warned when this many are left, and so is the person. @type {Record<string, number>} */
const WARNED_WITH = { rounds: 1, steps: 2 }

/** @param {Gauge} gauge @returns {Reading} */
export function reading({ name, label, unit, used, limit, resetsAt }) {
  // Only a budget, which many sessions share, has a window.
  const shared = Boolean(resetsAt)
  const of = limit === null ? '' : ` of ${amount(limit, unit)}`
  const fraction = Number(limit) > 0 ? Number(used) / Number(limit) : null
  const warned = limit !== null && Number(used) > 0 && Number(limit) - Number(used) <= (WARNED_WITH[unit] ?? 0)
  return {
    label: shared ? `Budget ${name}` : label,
    figure: `${amount(used, unit)}${of}${shared && unit === 'tokens' ? ' tokens' : ''}`,
    resets: resetsAt ? `resets at ${time(resetsAt)}` : undefined,
    fraction,
    near: fraction !== null && (fraction >= NEAR || warned),
    shared,
  }
}

/** @param {number | string} value @param {string} unit */
export function amount(value, unit) {
  const number = Number(value)
  if (unit === 'ms') return duration(number)
  if (unit !== 'usd') return number.toLocaleString('en')
  return number.toLocaleString('en', { style: 'currency', currency: 'USD', maximumFractionDigits: number < 1 ? 4 : 2 })
}

/** One of the connector's own counts, in which dollars are microdollars. @param {number} count @param {string} unit */
export const counted = (count, unit) => amount(unit === 'usd' ? count / MICROS_PER_USD : count, unit)

/** @param {number} count @param {string} noun */
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`

/** @param {number} ms */
function duration(ms) {
  const minutes = Math.floor(ms / 60_000)
  if (minutes < 1) return `${Math.floor(ms / 1000)} s`
  if (minutes < 60) return `${minutes} min`
  return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ''}`
}

/** In the host's time zone, with the date unless it is today. @param {number} epochMs */
export function time(epochMs) {
  const date = new Date(epochMs)
  const hour = date.toLocaleTimeString('en-GB', { hour: '2-digit', minute: '2-digit', timeZoneName: 'short' })
  if (date.toDateString() === new Date().toDateString()) return hour
  return `${hour} on ${date.toLocaleDateString('en-GB', { day: 'numeric', month: 'short' })}`
}
