// A turn that ends in an error makes the harness disarm the goal, with no change to it and no word to anyone.
import { CODE } from './protocol.mjs'

/** @typedef {{ code: string, status: number | null, count: number }} Failure */

export class FailureWatch {
  /** @type {Failure & { goal: string, revision: number } | undefined} */
  #latest
  /** Turns that failed since the model last replied. */
  #count = 0
  /** The goal was going on by itself when the current turn or step began. */
  #driven = false
  #session

  /** @param {import('./session.mjs').Session} session */
  constructor(session) {
    this.#session = session
  }

  /** An event in the root's log. @param {string} type @param {any} data */
  follow(type, data) {
    if (type === 'turn/start' || type === 'step/start') {
      this.#driven = this.#session.goal.current()?.activation === 'armed'
    } else if (type === 'assistant/message') {
      this.#count = 0
    } else if (type === 'turn/end' && this.#driven && ['error', 'max-tokens'].includes(data.reason.kind)) {
      this.#session.round.turnFailed()
      this.#failed(data.reason.error ?? { code: data.reason.kind })
    }
  }

  /** Why the goal is not going on, for as long as nobody but goalguard has touched it. @returns {Failure | null} */
  read() {
    const { goal } = this.#session
    const view = goal.current()
    if (!this.#latest || view?.id !== this.#latest.goal) return null
    const { revision, code, status, count } = this.#latest
    const stranded = view.revision === revision && view.activation !== 'armed'
    return stranded || goal.held?.code === 'provider-error' ? { code, status, count } : null
  }

  /** @param {{ code?: string, status?: number }} error */
  #failed({ code, status }) {
    const { goal, home } = this.#session
    const view = goal.current()
    if (view?.phase !== 'active') return
    this.#count += 1
    // The harness cannot resume a goal at its own round cap, so there the cap is what keeps it stopped.
    const atCap = view.roundsStarted >= view.maxGoalRounds
    this.#latest = {
      goal: view.id,
      revision: view.revision,
      code: atCap ? 'round-limit' : home.fit(String(code ?? 'UNKNOWN'), CODE),
      status: !atCap && Number.isInteger(status) ? Number(status) : null,
      count: this.#count,
    }
    this.#session.touch()
  }
}
