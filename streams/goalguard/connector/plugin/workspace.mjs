// A digest of a workspace's files, which is the same whenever they are. No name or content leaves this module.
import { execFile } from 'node:child_process'
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import { join, sep } from 'node:path'
import { setImmediate as tick } from 'node:timers/promises'
import { promisify } from 'node:util'
import { orNothing } from './faults.mjs'

const MAX_FILES = 500_000
const MAX_MS = 5000
/** The files that changed last are compared by content, up to these bounds. The rest go by size and time. */
const MAX_READ_FILES = 500
const MAX_READ_BYTES = 16_000_000
/** The harness gets a turn after this many files. */
const BATCH = 1000
const CACHE = /^(?:\.git|\.hg|\.svn|node_modules|__pycache__|\.(?:.*cache|coverage|venv|tox|gradle|next|DS_Store))$|\.(?:pyc|tsbuildinfo)$/
/** A database is ignored because it is local, not because it is derived. What is written to it is work. */
const DATABASE = /(?<!cache)\.(?:db|sqlite3?)(?:-wal)?$/
/** A file can be swapped for a pipe or a link after it was listed. */
const READ_FLAGS = fs.constants.O_NONBLOCK | fs.constants.O_NOFOLLOW

/**
 * @param {string} root
 * @param {string} home The harness's own folder, whose logs grow with every step. It may lie inside the workspace.
 * @returns {Promise<{ state: string, changedAt: number } | undefined>} Nothing if the workspace is too large or slow.
 */
export async function lookAt(root, home) {
  const deadline = Date.now() + MAX_MS
  // Any file may vanish, or be unreadable.
  const skipped = new Set([orNothing(() => fs.realpathSync(home))])
  const folders = [orNothing(() => fs.realpathSync(root)) ?? root]
  const files = []
  const lines = []
  let changedAt = 0
  // The list of folders grows while it is read.
  for (const folder of folders) {
    const names = orNothing(() => fs.readdirSync(folder)) ?? []
    changedAt = Math.max(changedAt, orNothing(() => fs.statSync(folder).ctimeMs) ?? 0)
    if (names.includes('CACHEDIR.TAG')) continue
    lines.push(folder)
    if (folder === folders[0] || names.includes('.git')) for (const path of await ignoredIn(folder)) skipped.add(path)
    for (const name of names) {
      const path = folder + sep + name
      const stat = !CACHE.test(name) && !skipped.has(path) && orNothing(() => fs.lstatSync(path))
      if (!stat) continue
      const { mode, size, ctimeMs, mtimeMs } = stat
      if (stat.isDirectory()) folders.push(path)
      else files.push({ path, mode, size, ctimeMs, version: `${size} ${mtimeMs}`, readable: stat.isFile() })
      if ((files.length + folders.length) % BATCH) continue
      if (files.length > MAX_FILES || Date.now() > deadline) return undefined
      await tick()
    }
  }
  const latest = files.toSorted((a, b) => b.ctimeMs - a.ctimeMs).slice(0, MAX_READ_FILES)
  let bytes = 0
  for (const file of latest) {
    if (!file.readable || bytes + file.size > MAX_READ_BYTES) continue
    bytes += file.size
    // @ts-expect-error Node takes flags as a number too.
    file.version = orNothing(() => sha1(fs.readFileSync(file.path, { flag: READ_FLAGS }))) ?? file.version
  }
  for (const { path, mode, version } of files) lines.push(`${path} ${mode} ${version}`)
  return { state: sha1(lines.join('\0')), changedAt: Math.max(changedAt, latest[0]?.ctimeMs ?? 0) }
}

/**
 * The paths that git ignores, or none where there is no git. The agent can write the repository's configuration, and
 * this runs outside its sandbox. So it must start no program that is named there, as `git status` would.
 * @param {string} folder
 */
async function ignoredIn(folder) {
  const args = ['-C', folder, '-c', 'core.fsmonitor=', 'ls-files', '-zoi', '--exclude-standard', '--directory']
  const options = { env: { ...process.env, GIT_ALLOW_PROTOCOL: 'none' }, timeout: MAX_MS, maxBuffer: 2 ** 26 }
  const { stdout } = await promisify(execFile)('git', args, options).catch(() => ({ stdout: '' }))
  const ignored = stdout.split('\0').filter(path => !DATABASE.test(path))
  return ignored.map(path => join(folder, path.replace(/\/$/, '')))
}

/** @param {string | Buffer} data */
const sha1 = data => createHash('sha1').update(data).digest('hex')
