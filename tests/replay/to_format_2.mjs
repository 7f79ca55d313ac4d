// A plugin that converts logs of format 0 to format 2 with the harness's own migration. No wheel writes format 2.
import fs from 'node:fs'
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'

const resolve = createRequire(process.pkg.entrypoint).resolve
const load = name => import(pathToFileURL(resolve(`@deepseek-ai/dsh-session-format${name}`)))

export async function apply(_ctx, { files }) {
  const [format, first, second] = await Promise.all(['', '-v0-to-v1', '-v1-to-v2'].map(load))
  const catalog = format.createSessionFormatCatalog({
    currentVersion: 2,
    codecs: [first.releasedV0SessionFormatCodec, first.releasedV1SessionFormatCodec, second.releasedV2SessionFormatCodec],
    currentEncoder: second.releasedV2SessionFormatCodec,
    migrations: [first.sessionFormatV0ToV1, second.sessionFormatV1ToV2],
    restoreCurrent: artifact => artifact,
    restoreTransformedCurrent: artifact => artifact,
    restoreCurrentHeader: header => header,
  })
  for (const file of files) {
    const [header, ...rows] = fs.readFileSync(file, 'utf8').trim().split('\n').map(line => JSON.parse(line))
    const restore = catalog.createRestore(header, { recovery: 'strict', validation: 'transformed' })
    for (const row of rows) restore.decodeRow(row)
    const made = restore.finish()
    const lines = [
      catalog.encodeCurrentHeader(made.header, made.inheritedEventCount),
      ...made.events.map(event => catalog.encodeCurrentEvent(event)),
    ]
    fs.writeFileSync(file.replace('session.', 'session.v2.'), lines.map(line => `${JSON.stringify(line)}\n`).join(''))
    fs.rmSync(file)
  }
}
