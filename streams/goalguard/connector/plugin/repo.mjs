// The label `repo`: a workspace's Git remote, reduced on the host to its path, such as `acme/shop`.
import { spawnSync } from 'node:child_process'
import { REPO_NAME } from './constants.mjs'

const TIMEOUT_MS = 2_000
// Only the path is kept, as a user, password or query may be a credential. A remote of any other form, such as a
// folder, gives no name at all.
const URL_START = String.raw`(?:https?|ssh|git)://(?:[^/?#]*@)?[\w.-]+(?::\d+)?/`
const SCP_START = String.raw`(?:[^/]*@)?[\w.-]{2,}:(?!//)`
const REMOTE = new RegExp(String.raw`^(?:${URL_START}|${SCP_START})/*([^@:?#]+?)(?:\.git)?/*(?:[?#].*)?$`, 'i')

/**
 * Nothing unless the home was connected with `--label-repo`. It is read once, so a session cannot change its own.
 * @param {import('./home.mjs').Home} home
 * @param {string} workspace
 */
export function repoOf(home, workspace) {
  if (!home.read('label-repo')) return
  const { stdout } = spawnSync('git', ['-C', workspace, 'remote', '-v'], { encoding: 'utf8', timeout: TIMEOUT_MS })
  const [, remote = ''] = /^origin\t(\S+)/m.exec(stdout) ?? /\t(\S+)/.exec(stdout) ?? []
  const name = REMOTE.exec(remote)?.[1]
  return name && home.fit(name, REPO_NAME)
}
