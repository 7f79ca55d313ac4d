// Keeps the agent's file tools away from the connector. The harness's sandbox lets them write the workspace and the
// temporary folder, and a CI job's home is often in one of those.
import fs from 'node:fs'
import path from 'node:path'

/** What decides whether the connector is loaded, and what it keeps. The rest of the home is the user's own. */
const PROTECTED = ['cordis.patch.yml', '.env', 'profiles', 'plugins/goalguard', 'goalguard']
const REFUSAL = "goalguard: this file is part of the harness's guard, so only a person may change it."

/** @param {import('./harness.mjs').Context} ctx @param {string} home The harness's. */
export function protectFiles(ctx, home) {
  /**
   * Every file tool passes here, with the real path of its target.
   * @param {{ targetKey: string }} target @param {unknown} _call @param {() => unknown} next
   */
  function check({ targetKey }, _call, next) {
    if (PROTECTED.some(name => isWithin(targetKey, real(path.join(home, name))))) throw new Error(REFUSAL)
    return next()
  }
  // In front, as the harness's own listener never passes the event on.
  for (const event of ['fs/write-intent', 'fs/edit-intent']) ctx.on(event, check, { prepend: true })
}

/** Follows links, also on the way to a file that is not there yet. @param {string} file @returns {string} */
function real(file) {
  if (fs.existsSync(file)) return fs.realpathSync(file)
  return path.join(real(path.dirname(file)), path.basename(file))
}

/** Ignores case, as macOS and Windows do. @param {string} file @param {string} place A folder, or the file itself. */
function isWithin(file, place) {
  return (file + path.sep).toLowerCase().startsWith((place + path.sep).toLowerCase())
}
