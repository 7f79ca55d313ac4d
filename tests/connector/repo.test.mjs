import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { after, test } from 'node:test'
import { Home } from '../../streams/goalguard/connector/plugin/home.mjs'
import { repoOf } from '../../streams/goalguard/connector/plugin/repo.mjs'

const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'goalguard-repo-'))
after(() => fs.rmSync(folder, { recursive: true }))
const home = new Home(path.join(folder, 'home'))
home.write('label-repo', '')

function workspace(remotes) {
  const made = fs.mkdtempSync(path.join(folder, 'work-'))
  execFileSync('git', ['init', '-q', made])
  for (const [name, url] of Object.entries(remotes)) execFileSync('git', ['-C', made, 'remote', 'add', name, url])
  return made
}

test('every form of a remote gives its path, and nothing of a credential', () => {
  for (const origin of [
    'https://git.test/acme/shop',
    'https://user:p@ss@git.test:8443/acme/shop.git/',
    'https://git.test/acme/shop.git?token=a@b/c#main',
    'ssh://git@git.test:22/acme/shop.git',
    'git@git.test:acme/shop.git',
    'work:/acme/shop',
  ])
    assert.equal(repoOf(home, workspace({ origin })), 'acme/shop', origin)
})

test('a remote that could give away a path or a password gives no name', () => {
  for (const origin of ['/srv/acme/shop', '../shop', 'C:/acme/shop', 'file:///acme/shop', 'https://u:pa/ss@git.test/a/b'])
    assert.equal(repoOf(home, workspace({ origin })), undefined, origin)
  assert.match(repoOf(home, workspace({ origin: 'https://git.test/acme/my%20shop' })), /^hash-/)
})

test('origin comes first, a subfolder counts, and nothing is sent unless the home asks for it', () => {
  const made = workspace({ fork: 'git@git.test:me/shop', origin: 'git@git.test:acme/shop' })
  fs.mkdirSync(path.join(made, 'src'))
  assert.equal(repoOf(home, path.join(made, 'src')), 'acme/shop')
  assert.equal(repoOf(home, workspace({ fork: 'git@git.test:me/shop' })), 'me/shop')
  assert.equal(repoOf(home, workspace({})), undefined)
  assert.equal(repoOf(home, folder), undefined)
  assert.equal(repoOf(new Home(path.join(folder, 'other')), made), undefined)
})
