// Disk space that is set aside while there is some, so that token totals can be kept when the disk is full.
// Renaming a file and writing over its bytes need no new space.
import { randomUUID } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'

/** One for each harness process that may meet a full disk at the same time. */
const FILES = 4
/** Room for the totals of some hundred sessions. */
const FILE_BYTES = 128 * 1024
const FREE = 'free-'

export class SpareSpace {
  /** The file that this process has taken. @type {string | undefined} */
  file

  /** @param {string} directory @param {() => string} newName Names a file as this process's outbox. */
  constructor(directory, newName) {
    this.directory = directory
    this.newName = newName
  }

  /** Makes the files that are missing, as far as there is room. */
  stock() {
    const partial = path.join(this.directory, `partial-${process.pid}`)
    try {
      fs.mkdirSync(this.directory, { recursive: true, mode: 0o700 })
      for (let count = fs.readdirSync(this.directory).length; count < FILES; count++) {
        fs.writeFileSync(partial, Buffer.alloc(FILE_BYTES, ' '), { mode: 0o600 })
        fs.renameSync(partial, this.#freeName())
      }
    } catch {
      // The disk is full already. The outbox says so if that comes to matter.
      if (fs.existsSync(partial)) fs.rmSync(partial)
    }
  }

  /** Replaces what is kept. What does not fit is cut off. @param {string} text */
  keep(text) {
    if (!this.file || !fs.existsSync(this.file)) this.file = this.#take()
    const bytes = Buffer.alloc(fs.statSync(this.file).size, ' ')
    bytes.write(text)
    fs.writeFileSync(this.file, bytes, { flag: 'r+' })
  }

  /** What was kept here is safe elsewhere. */
  release() {
    if (this.file && fs.existsSync(this.file)) fs.renameSync(this.file, this.#freeName())
    this.file = undefined
  }

  #freeName() {
    return path.join(this.directory, FREE + randomUUID())
  }

  /** Of several processes that want the same file, only one can rename it. The others try again at their next write. */
  #take() {
    const free = fs.readdirSync(this.directory).find(name => name.startsWith(FREE))
    if (!free) throw new Error('no space was set aside')
    const mine = path.join(this.directory, this.newName())
    fs.renameSync(path.join(this.directory, free), mine)
    return mine
  }
}
