import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'

export const PLUGIN = new URL('../../streams/goalguard/connector/plugin/', import.meta.url)

/** One of the examples that the Python tests validate against the schemas. */
export const example = name =>
  JSON.parse(fs.readFileSync(new URL(`../../schemas/json/examples/${name}.json`, import.meta.url)))

export function scratch() {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'goalguard-connector-'))
  process.on('exit', () => fs.rmSync(directory, { recursive: true, force: true }))
  return directory
}
