// Leases and deadlines need a clock that never runs backwards and that counts a laptop's sleep.
// The monotonic clock stops during sleep, and the wall clock can be set, so this one takes from both.

const JUMP_MS = 1000
let offset = Date.now() - performance.now()
let slept = 0

/** @returns {number} Whole milliseconds since some fixed moment. */
export function now() {
  const steady = performance.now()
  const jump = Date.now() - steady - offset
  if (Math.abs(jump) > JUMP_MS) {
    offset += jump
    slept += Math.max(jump, 0)
  }
  return Math.floor(steady + slept)
}
