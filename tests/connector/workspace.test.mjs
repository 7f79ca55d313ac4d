import assert from 'node:assert/strict'
import { execSync } from 'node:child_process'
import fs from 'node:fs'
import { test } from 'node:test'
import { lookAt } from '../../streams/goalguard/connector/plugin/workspace.mjs'
import { scratch } from './support.mjs'

const FILES = 'mkdir src home; echo a > src/a; echo b > b; seq 9000000 > large; printf "out/\\n*.log\\n*.db\\n" > .gitignore'
const GIT = 'git init -q . && git add b src'

async function changes(setup, command) {
  const cwd = scratch()
  execSync(setup, { cwd })
  const before = await lookAt(cwd, `${cwd}/home`)
  execSync(command, { cwd })
  return (await lookAt(cwd, `${cwd}/home`)).state !== before.state
}

const small = FILES.replace('9000000', '9')
for (const [kind, setup] of Object.entries({ 'with git': `${small}; ${GIT}`, 'without git': small })) {
  for (const command of ['echo c > src/a', 'echo 完成 > 进度.md', 'rm b', 'mv b c', 'chmod +x b', 'mkdir d', 'mkfifo p', 'date > app.db']) {
    test(`${kind}, "${command}" is a change`, async () => assert.ok(await changes(setup, command)))
  }
  for (const command of [
    'echo c > b; echo b > b',
    'touch b',
    'mkdir src/__pycache__ .pytest_cache; touch src/__pycache__/a .pytest_cache/a',
    'mkdir target; touch target/CACHEDIR.TAG',
    'echo step >> home/session',
  ]) {
    test(`${kind}, "${command}" is none`, async () => assert.ok(!(await changes(setup, command))))
  }
}

test('a file too large to read goes by its size and time', async () => assert.ok(await changes(FILES, 'echo >> large')))

test('what git ignores is no change, in a repository below the workspace too', async () => {
  const writes = 'mkdir out; date > out/x; date > src/run.log'
  assert.ok(!(await changes(`${small}; ${GIT}`, writes)))
  assert.ok(!(await changes(`mkdir app; cd app; ${small}; ${GIT}`, `cd app; ${writes}`)))
})

test("a look starts no program that the repository's configuration names", async () => {
  const cwd = scratch()
  const configure = `git config core.fsmonitor 'touch ran'; git config filter.f.clean 'touch ran'`
  execSync(`${small}; ${GIT}; ${configure}; echo '* filter=f' > .gitattributes; touch b`, { cwd })
  await lookAt(cwd, `${cwd}/home`)
  assert.ok(!fs.existsSync(`${cwd}/ran`))
})
