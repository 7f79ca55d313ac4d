// Leases and deadlines need a clock that never runs backwards and that counts a laptop's sleep.
// The monotonic clock may stop during sleep, and the wall clock can be set, so this one takes from both.

const JUMP_MS = 1000
const WATCH_MS = 1000
/** A process that has not looked at the clock for this long was not running. */
const ASLEEP_MS = 3 * WATCH_MS
let offset = Date.now() - performance.now()
let missed = 0
let latest = 0
let slept = 0

/** @returns {number} Whole milliseconds since some fixed moment. */
export function now() {
  const steady = performance.now()
  const jump = Date.now() - steady - offset
  if (Math.abs(jump) > JUMP_MS) {
    offset += jump
    missed += Math.max(jump, 0)
  }
  const time = Math.floor(steady + missed)
  if (time - latest > ASLEEP_MS) slept += time - latest
  latest = time
  return time
}

/** How much of `now` the process has slept through. A limit on time does not count that. */
export function sleptMs() {
  now()
  return slept
}

/** Looks at the clock often enough for a gap to mean sleep. @returns {() => void} Stops it. */
export function watchForSleep() {
  const timer = setInterval(now, WATCH_MS).unref()
  return () => clearInterval(timer)
}
