import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox as Interpreter } from '@e2b/code-interpreter'
import { Sandbox, SandboxError, SandboxNotFoundError } from 'e2b'
import { create, eventually, older, output, raises } from './helpers.mjs'

const apiKey = process.env.WORKSPACE_KEY
const state = async (sandbox) => (await sandbox.getInfo()).state

test('a pause keeps the files, and nothing else', async (t) => {
  const sandbox = await create(t, { apiKey, timeoutMs: 600_000, envs: { A: 'still here' }, metadata: { job: 'paused' } })
  assert.equal(await output(sandbox, 'echo kept > /etc/greeting; id -u; pwd; echo ~'), '0\n/home/user\n/home/user\n')
  assert.equal(await output(sandbox, 'id -un', { user: 'nobody' }), 'nobody\n')
  await sandbox.files.write('note', 'kept too', { user: 'root' })
  await (await sandbox.commands.run('sleep 600', { background: true, timeoutMs: 0 })).disconnect()
  if (!older) await raises(sandbox.pause({ keepMemory: true }), SandboxError, /only the files/)

  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false])
  const [paused] = await Sandbox.list({ apiKey, query: { state: ['paused'], metadata: { job: 'paused' } } }).nextItems()
  assert.deepEqual([paused.sandboxId, (paused.endAt - paused.startedAt) / 1000], [sandbox.sandboxId, 14400])
  await raises(sandbox.commands.run('true'), SandboxNotFoundError)

  const resumed = await Sandbox.connect(sandbox.sandboxId, { apiKey, timeoutMs: 900_000 })
  const left = ((await resumed.getInfo()).endAt - Date.now()) / 1000
  assert.ok(left > 700 && left <= 900, `${left} s are left`)
  assert.equal(await output(sandbox, 'cat /etc/greeting note; echo; echo $A'), 'kept\nkept too\nstill here\n')
  assert.deepEqual([await resumed.commands.list(), (await resumed.getInfo()).metadata], [[], { job: 'paused' }])
})

test('a sandbox can pause at its time-out, and resume at the next call', async (t) => {
  const sandbox = await create(t, { apiKey, lifecycle: { onTimeout: 'pause', autoResume: true } }, Interpreter)
  await sandbox.runCode('x = 1')
  await sandbox.files.write('note', 'kept')
  await sandbox.setTimeout(1000)
  await eventually('the pause', async () => (await state(sandbox)) === 'paused')
  assert.deepEqual([await sandbox.files.read('note'), await state(sandbox)], ['kept', 'running'])
  assert.ok((await sandbox.getInfo()).endAt - Date.now() <= 1_800_000)
  const { error, logs } = await sandbox.runCode('x')
  assert.equal(error.name, 'NameError')
  assert.match(logs.stderr.join(''), /resumed.*variables of earlier cells were lost/)
})

test('a snapshot is a template', async (t) => {
  const sandbox = await create(t, { apiKey })
  await sandbox.files.write('note', 'before')
  const { snapshotId } = await sandbox.createSnapshot()
  await sandbox.files.write('note', 'after')
  assert.deepEqual((await sandbox.listSnapshots().nextItems()).map((s) => s.snapshotId), [snapshotId])
  const copy = await create(t, { apiKey, template: snapshotId })
  assert.deepEqual([await copy.files.read('note'), await sandbox.files.read('note'), await copy.listSnapshots().nextItems()], ['before', 'after', []])
  await raises(Sandbox.create(snapshotId), SandboxError, /you have no snapshot/)
  const remove = (options) => Sandbox.deleteSnapshot(snapshotId, options)
  assert.deepEqual([await remove(), await remove({ apiKey }), await remove({ apiKey })], [false, true, false])
})
