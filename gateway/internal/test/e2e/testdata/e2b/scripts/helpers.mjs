import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from 'e2b'

export const older = process.env.SDK === 'older'

// After a refusal the SDKs leave the request's timer running, which must not keep a script alive for a minute.
const { setTimeout } = globalThis
globalThis.setTimeout = (act, delay, ...args) => setTimeout(act, delay, ...args)[delay >= 60_000 ? 'unref' : 'ref']()

// create makes a sandbox that is killed when the test ends.
export async function create(t, options = {}, kind = Sandbox) {
  const sandbox = await (options.template ? kind.create(options.template, options) : kind.create(options))
  t.after(() => sandbox.kill())
  return sandbox
}

export async function eventually(what, holds) {
  for (const deadline = Date.now() + 120_000; !(await holds()); await sleep(50)) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`)
  }
}

// raises returns the exception, which must be of exactly that class, with a message that matches each pattern.
export async function raises(promise, kind, ...patterns) {
  const error = await promise.then((value) => assert.fail(`want ${kind.name}, got ${JSON.stringify(value)}`), (error) => error)
  assert.equal(error.constructor.name, kind.name, error.stack)
  assert.ok(error instanceof kind)
  for (const pattern of patterns) assert.match(error.message, pattern)
  return error
}

// denied prints the decision's id, which the Go test then looks for in the log.
export async function denied(promise, kind, rule, fix) {
  const error = await raises(promise, kind, new RegExp(`\\n  ${rule}: .+\\n    fix: ${fix}`))
  console.log(`denied ${error.message.match(/\(decision (\w{28})\)/)[1]} ${rule}`)
}

export const output = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout
