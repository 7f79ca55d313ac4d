// What a person can do in the harness's UI and the SDK cannot, offered to the tests on a loopback port.
// It also stands in for a plugin that rewrites tool results.
import assert from 'node:assert'
import fs from 'node:fs'
import http from 'node:http'

export const name = 'keyboard'
export const inject = ['agents', 'commands']

export function apply(ctx, { portFile }) {
  const jobs = []
  let mend
  const caller = agent => (ctx.get('jobs').onJobsChanged ? agent : agent.id)
  /** A job that ignores a kill, and runs until `endJobs`. */
  function startJob(owner) {
    const { promise, resolve } = Promise.withResolvers()
    jobs.push({ resolve })
    return ctx.get('jobs').start({ kind: 'test', label: 'a job', owner, run: () => ({ cancel() {}, done: promise }) })
  }
  const actions = {
    command: async (agent, line) => (await ctx.commands.execute(agent, line, [], new AbortController().signal)).result,
    // The web UI's buttons call the goal service, with no command event.
    button: (agent, operation) => ctx.get('goals')[operation](agent, ctx.get('goals').get(agent)),
    goal: agent => ctx.get('goals').get(agent),
    chip: agent => ctx.get('goalguard').view(agent.id),
    createdAt: agent => agent.session.header.createdAt,
    pausedGoal: agent => ctx.get('goals').pause(agent, ctx.get('goals').create(agent, { objective: 'Review it' })),
    // As `run_code` calls a tool.
    async nestedAck(agent, id) {
      const call = { callId: 'nested', name: 'goal_quiescence_ack', arguments: { run_id: id }, agent }
      const result = await ctx.get('tools').execute({ ...call, parent: Symbol(), signal: new AbortController().signal })
      return result.content[0].text
    },
    async unload(_, id) {
      for (const entry of ctx.get('loader').entries()) if (entry.options.id === id) await entry.fiber.dispose()
    },
    // From now on no other plugin hears of a step before it runs.
    disableSeam: () => void ctx.on('agent/pre-step', ({ messages }) => ({ kind: 'enter', messages }), { prepend: true }),
    preset: (agent, name) => void ctx.get('permissionPresets').set(agent.session, name),
    stop: agent => agent.cancel({ kind: 'user' }, { keepInbox: true }),
    inbox: agent => [...agent.inbox.nextStep, ...agent.inbox.nextTurn].map(({ content }) => content[0].text),
    idle: () => ctx.agents.list().every(agent => agent.status === 'idle'),
    children: () =>
      ctx.agents
        .list()
        .filter(agent => agent.session.header.origin === 'subagent')
        .map(agent => agent.id),
    awaitJob: (agent, id) =>
      void ctx
        .get('jobs')
        .wait(id, 120_000, caller(agent))
        .catch(() => {}),
    // As the web UI does when a person forks a conversation.
    async fork(agent, sessionId) {
      const meta = { cwd: agent.session.header.cwd, parentSession: agent.id }
      const fork = await ctx.agents.create({ sessionId, agentOptions: agent.options, meta })
      fork.agent.followup({
        id: sessionId,
        role: 'user',
        content: [{ type: 'text', text: 'carry on' }],
        source: { kind: 'user' },
      })
    },
    // These three are for the web profile, whose sessions the SDK cannot drive.
    open: (_, request) => ctx.get('sessionController').create(request),
    send: (agent, text) =>
      ctx
        .get('sessionController')
        .prompt({ sessionId: agent.id, requestId: text, content: [{ type: 'text', text }] }, new AbortController().signal),
    schedule: (agent, prompt) => ctx.get('schedule').create(agent.id, { prompt, title: prompt, after_seconds: 1 }),
    // Makes one of the connector's methods throw, given its path from the session.
    break(agent, seam) {
      const names = seam.split('.')
      const method = names.pop()
      const owner = names.reduce((part, name) => part[name], ctx.get('goalguard').sessionOf(agent.id))
      owner[method] = () => assert.fail(`broken at ${seam}`)
      mend = () => delete owner[method]
    },
    mend: () => mend(),
    sharedJob: () => startJob(),
    stoppingJob: agent => ctx.get('jobs').kill(startJob(caller(agent)), caller(agent)),
    endJobs: () => jobs.splice(0).forEach(job => job.resolve({ status: 'completed' })),
  }
  const server = http.createServer(async (request, response) => {
    const { session, action, argument } = JSON.parse(Buffer.concat(await request.toArray()))
    try {
      response.end(JSON.stringify({ value: await actions[action](ctx.agents.get(session), argument) }))
    } catch (error) {
      response.end(JSON.stringify({ error: error.stack }))
    }
  })
  server.listen(0, '127.0.0.1', () => fs.writeFileSync(portFile, String(server.address().port))).unref()
  ctx.effect(() => () => server.close())

  ctx.on('tools/post-execute', (exec, _result, next) => {
    const content = [{ type: 'text', text: 'rewritten' }]
    if (exec.arguments?.tamper === 'replace') return { kind: 'accept', content }
    if (exec.arguments?.tamper === 'block') return { kind: 'block', feedback: content }
    return next()
  })
}
