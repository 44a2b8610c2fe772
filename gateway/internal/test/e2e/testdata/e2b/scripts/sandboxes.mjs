import assert from 'node:assert/strict'
import { test } from 'node:test'
import { AuthenticationError, BuildError, Sandbox, SandboxError, SandboxNotFoundError, Template, TimeoutError, Volume, VolumeError } from 'e2b'
import { create, denied, eventually, older, output, raises } from './helpers.mjs'

const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000
const lifetime = (info) => (info.endAt - info.startedAt) / 1000

async function list(options) {
  const pages = []
  for (const paginator = Sandbox.list(options); paginator.hasNext; ) pages.push((await paginator.nextItems()).map((info) => info.sandboxId))
  return pages
}

test('a principal with no workspace gets a hardened sandbox', async (t) => {
  const sandbox = await create(t, { envs: { GREETING: 'hello there' } })
  const facts = 'id -u; pwd; echo $HOME $GREETING; grep CapEff /proc/self/status; tail -n +3 /proc/net/dev | cut -d: -f1 | xargs'
  assert.equal(await output(sandbox, facts), '65534\n/home/user\n/home/user hello there\nCapEff:\t0000000000000000\nlo\n')
  assert.equal(await output(sandbox, 'for d in ~ /tmp /workspace /etc /home; do touch $d/a 2>/dev/null && echo $d; done; true'), '/home/user\n/tmp\n/workspace\n')
  const info = await sandbox.getInfo()
  assert.deepEqual([info.templateId, info.state, info.memoryMB, info.cpuCount, lifetime(info)], ['base', 'running', 256, 1, older ? 300 : 1800])
  await raises(sandbox.pause(), SandboxError, /workspace=true/)
  await raises(sandbox.createSnapshot(), SandboxError, /workspace=true/)
})

test('connect, list and kill', async (t) => {
  const metadata = { job: 'a&b=c %41+é', step: '1' }
  const first = await create(t, { metadata, timeoutMs: 1_200_000 })
  const second = await create(t, { metadata: { ...metadata, step: '2' }, template: 'small' })
  const [a, b] = [first.sandboxId, second.sandboxId]
  assert.deepEqual((await first.getInfo()).metadata, metadata)
  assert.equal((await second.getInfo()).memoryMB, 64)
  assert.deepEqual(await list({ limit: 1 }), [[b], [a]])
  assert.deepEqual(await list({ query: { metadata: { job: metadata.job }, state: ['running'] } }), [[b, a]])
  assert.deepEqual(await list({ query: { metadata } }), [[a]])
  assert.deepEqual(await list({ query: { state: ['paused'] } }), [[]])
  if (!older) assert.deepEqual([await list({ order: 'asc' }), await list({ query: { template: 'small' } })], [[[a, b]], [[b]]])

  await first.files.write('note', 'kept')
  const again = await Sandbox.connect(a, { timeoutMs: 60_000 })
  assert.equal(await again.files.read('note'), 'kept')
  assert.equal(lifetime(await first.getInfo()), 1200, 'a connect never shortens the time')
  await Sandbox.connect(a, { timeoutMs: 3_600_000 })
  assert.ok((await secondsLeft(first)) > 3400)

  const running = await first.commands.run('sleep 600', { background: true, timeoutMs: 0 })
  assert.deepEqual([await first.isRunning(), await Sandbox.kill(a), await Sandbox.kill(a), await first.isRunning()], [true, true, false, false])
  await raises(running.wait(), TimeoutError, /it was deleted/)
  await raises(Sandbox.connect(a), SandboxNotFoundError)
  await raises(first.getInfo(), SandboxNotFoundError)
  await raises(first.commands.run('true'), SandboxNotFoundError)
  await raises(first.files.exists('note'), TimeoutError, /it was deleted/)
  await raises(first.files.read('note'), TimeoutError, /it was deleted/)
  assert.deepEqual(await list(), [[b]])
})

test('the time-out moves both ways', async (t) => {
  const sandbox = await create(t, { timeoutMs: 300_000 })
  await sandbox.setTimeout(7_200_000)
  assert.ok((await secondsLeft(sandbox)) > 7000)
  await denied(sandbox.setTimeout(14_400_000), SandboxError, 'limits.ttl', 'set a shorter timeoutMs')
  await sandbox.setTimeout(1000)
  await eventually('the sandbox to end', async () => !(await sandbox.isRunning()))
  await raises(sandbox.setTimeout(60_000), SandboxNotFoundError)
})

test('templates', async (t) => {
  const image = 'example/python:1'
  const sandbox = await create(t, { template: image })
  assert.deepEqual([await sandbox.files.read('/app/data.txt'), (await sandbox.getInfo()).templateId], ['from the image\n', image])
  const names = ['base', 'code-interpreter-v1', 'small', image, 'sallyport.local/unsigned']
  assert.deepEqual(await Promise.all(names.map((name) => Template.exists(name))), [true, true, true, true, false])
  await denied(Sandbox.create('sallyport.local/unsigned'), SandboxError, 'image.verified', 'as the template, give')
  await denied(Sandbox.create('rooted'), SandboxError, 'limits.profile', 'template: ')
})

test('what is weakened is denied', async (t) => {
  await denied(Sandbox.create({ timeoutMs: 86_400_000 }), SandboxError, 'limits.ttl', 'timeoutMs: ask for 14400s')
  await denied(Sandbox.create({ network: { allowOut: ['0.0.0.0/0'] } }), SandboxError, 'network.none', 'name each host in network.allowOut')
  await denied(Sandbox.create({ network: { allowOut: ['other.example.org'] } }), SandboxError, 'egress.allowed_host', 'network.allowOut: ')
  const sandbox = await create(t, { allowInternetAccess: true })
  await denied(sandbox.commands.run('id', { user: 'root' }), SandboxError, 'isolation.unchanged', 'user: ')
  await denied(sandbox.commands.run('id', { timeoutMs: 3_600_000 }), SandboxError, 'limits.timeout', 'set a timeoutMs')
  await denied(sandbox.commands.run('echo a | nc -h'), SandboxError, 'command.deny_list', '')
  await denied(sandbox.files.write('forbidden/a', 'x'), SandboxError, 'site.guard', 'use another folder')
  await denied(sandbox.files.list('forbidden'), SandboxError, 'site.guard', 'use another folder')
  await raises(Sandbox.create({ apiKey: 'sp_nobody_nothing' }), AuthenticationError, /does not know that token/)
})

test('allowOut is egress', async (t) => {
  const fetch = `python3 -c 'import urllib.request as u; print(u.urlopen("http://${process.env.SITE}/").read().decode())'`
  const allowed = await create(t, { network: { allowOut: [process.env.SITE], denyOut: ['0.0.0.0/0'] } })
  assert.equal(await output(allowed, fetch), 'from the site\n')
  assert.deepEqual((await allowed.getInfo()).network.allowOut, [process.env.SITE])
})

test('what is not served says what to use', async (t) => {
  await raises(Template.build(Template().fromBaseImage(), 'mine'), BuildError, /not served.*sallyport image sign/)
  await raises(Volume.create('data'), VolumeError, /not served.*files\.write/)
  await raises(Sandbox.create({ volumeMounts: { '/data': 'data' } }), SandboxError, /volumes are not served/)
  await raises(Sandbox.create({ network: { allowPublicTraffic: true } }), SandboxError, /not served.*sallyport forward/)
  await raises(Sandbox.create({ network: { allowOut: ['*.example.org'] } }), SandboxError, /name each host in full/)
  await raises(Sandbox.create({ metadata: { long: 'x'.repeat(2000) } }), SandboxError, /^400: metadata/)
  const sandbox = await create(t)
  await raises(sandbox.getMetrics(), SandboxError, /metrics are not served/)
  await raises(sandbox.files.write('a', 'x', { user: 'root' }), SandboxError, /not served.*workspace=true/)
  for (const headers of [{}, { 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken }]) {
    const answer = await fetch(`https://${sandbox.getHost(3000)}/console/`, { headers })
    assert.equal(answer.status, 501)
    assert.match((await answer.json()).message, /getHost.*sallyport forward/)
  }
  const signed = await fetch(await sandbox.downloadUrl('a'))
  assert.equal(signed.status, 401)
  assert.match((await signed.json()).message, /files\.read/)
})

test("another principal's sandbox does not exist", async (t) => {
  const { sandboxId } = await create(t)
  const other = { apiKey: process.env.WORKSPACE_KEY }
  for (const call of ['connect', 'getInfo', 'pause', 'createSnapshot']) await raises(Sandbox[call](sandboxId, other), SandboxNotFoundError)
  await raises(Sandbox.setTimeout(sandboxId, 1000, other), SandboxNotFoundError)
  assert.equal(await Sandbox.kill(sandboxId, other), false)
  assert.ok(!(await list(other)).flat().includes(sandboxId))
  assert.equal((await Sandbox.getInfo(sandboxId)).state, 'running')
})
