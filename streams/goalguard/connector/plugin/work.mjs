// The jobs and children that a goal could wait for. They are read afresh each time, so no lost event can strand it.
import { jobsOf } from './harness.mjs'

export class Work {
  /** The live agents below the root, at any depth. @type {Set<import('./harness.mjs').Agent>} */
  descendants = new Set()
  /** The root's tool calls that have no result yet. @type {Set<string>} */
  calls = new Set()
  /** What a person chose not to wait for. @type {Set<string>} */
  #waived = new Set()
  /** @type {Set<string>} */
  #background = new Set()
  /** The jobs for which a completion has been refused. @type {Set<string>} */
  #named = new Set()

  /** @param {import('./harness.mjs').Context} ctx @param {import('./harness.mjs').Agent} root */
  constructor(ctx, root) {
    this.ctx = ctx
    this.root = root
  }

  /** A foreground command is a job too, so a job counts only once it has outlived the call that started it. */
  jobs() {
    const jobs = jobsOf(this.ctx, this.root).filter(job => !this.calls.size || this.#background.has(job.id))
    this.#background = new Set(jobs.map(job => job.id))
    return jobs
  }

  read() {
    const jobs = this.jobs().map(job => job.id)
    const children = [...this.descendants].filter(child => child.status === 'running').map(child => child.id)
    // A child between two of its turns is not running, and is still the work that was waived.
    const live = new Set([...jobs, ...[...this.descendants].map(child => child.id)])
    for (const id of this.#waived) if (!live.has(id)) this.#waived.delete(id)
    return { jobs, children, waived: [...this.#waived] }
  }

  /** The running jobs that began at `since` or later, but for those that it gave before. @param {number} since */
  nameOnce(since) {
    const jobs = this.jobs().filter(job => job.startedAt >= since)
    const fresh = jobs.filter(job => !this.#named.has(job.id))
    this.#named = new Set(jobs.map(job => job.id))
    return fresh
  }

  waive() {
    const { jobs, children } = this.read()
    for (const id of [...jobs, ...children]) this.#waived.add(id)
  }
}
