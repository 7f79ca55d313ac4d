// The connector's own failures. An unhandled rejection exits the harness and a throwing listener ends the
// turn, so everything that the harness or a timer calls goes through `safely`.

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
