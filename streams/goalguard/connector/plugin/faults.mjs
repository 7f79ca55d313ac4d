// The connector's own failures. An unhandled rejection exits the harness and a throwing listener ends the
// turn, so everything that the harness or a timer calls goes through `safely`.
import diagnostics from 'node:diagnostics_channel'

const MAX_WARNINGS = 100
/** @type {Set<string>} */
const said = new Set()

/** Says something once on standard error. @param {string} text */
export function warn(text) {
  if (said.has(text) || said.size >= MAX_WARNINGS) return
  said.add(text)
  process.stderr.write(`goalguard: ${text}\n`)
}

/**
 * Wraps `action` so that a throw or a rejection becomes a warning, and the result undefined.
 * @template {(...args: any[]) => any} F
 * @param {string} what Completes "could not ...".
 * @param {F} action
 * @returns {(...args: Parameters<F>) => ReturnType<F> | undefined}
 */
export function safely(what, action) {
  const report = (/** @type {any} */ error) => warn(`could not ${what}: ${error?.message ?? error}`)
  return (...args) => {
    try {
      const result = action(...args)
      return result instanceof Promise ? result.catch(report) : result
    } catch (error) {
      return report(error)
    }
  }
}

/**
 * Listens to an event of the harness that needs no reply.
 * @param {import('./harness.mjs').Context} ctx @param {string} event
 * @param {string} what Completes "could not ...".
 * @param {(...args: any[]) => unknown} listener
 */
export function observe(ctx, event, what, listener) {
  ctx.on(event, safely(what, listener))
}

/**
 * Listens to Node's diagnostics channels. They carry the whole process's traffic, so most messages are ignored.
 * @template Subject
 * @param {string} what Completes "could not ...".
 * @param {(message: any) => Subject | undefined} subjectOf What a message is about, if that is ours.
 * @param {Record<string, (subject: Subject, message: any) => void>} followers By the channel's name.
 * @returns {() => void} Stops it.
 */
export function subscribe(what, subjectOf, followers) {
  const stops = Object.entries(followers).map(([name, follow]) => {
    const listener = safely(what, message => {
      const subject = subjectOf(message)
      if (subject) follow(subject, message)
    })
    diagnostics.subscribe(name, listener)
    return () => diagnostics.unsubscribe(name, listener)
  })
  return () => stops.forEach(stop => stop())
}

/** For a read whose failure is expected, and so is worth no warning. @template Value @param {() => Value} read */
export function orNothing(read) {
  try {
    return read()
  } catch {
    return undefined
  }
}
