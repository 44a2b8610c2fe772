// OpenAI's Agents SDK, with a scripted model, edits and runs a file through its own E2B client.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Runner, setTraceProcessors, setTracingDisabled } from '@openai/agents'
import { filesystem, Manifest, SandboxAgent, shell } from '@openai/agents/sandbox'
import { assistantMessage, functionCall, ScriptedModel } from '@openai/agents/testing'
import { E2BSandboxClient } from '@openai/agents-extensions/sandbox/e2b'

setTracingDisabled(true)
setTraceProcessors([])

test('an agent edits and runs a file', async () => {
  const runIt = (callId) => [functionCall('exec_command', { cmd: 'python3 answer.py' }, { callId })]
  const diff = '@@\n-print("answer", 6 + 7)\n+print("answer", 6 * 7)\n'
  const model = new ScriptedModel([
    runIt('before'),
    [{ type: 'apply_patch_call', callId: 'edit', status: 'completed', operation: { type: 'update_file', path: 'answer.py', diff } }],
    runIt('after'),
    [functionCall('exec_command', { cmd: 'nc -h' }, { callId: 'denied' })],
    [assistantMessage('done')],
  ])
  const defaultManifest = new Manifest({ entries: { 'answer.py': { type: 'file', content: 'print("answer", 6 + 7)\n' } } })
  const agent = new SandboxAgent({ name: 'coder', model, defaultManifest, capabilities: [filesystem(), shell()] })
  const result = await new Runner({ tracingDisabled: true }).run(agent, 'Fix answer.py', { sandbox: { client: new E2BSandboxClient() } })

  model.assertComplete()
  assert.equal(result.finalOutput, 'done')
  const told = (callId) => JSON.stringify(model.lastCall.request.input.findLast((item) => item.callId === callId))
  assert.match(told('before'), /exited with code 0.*answer 13/)
  assert.match(told('edit'), /"status":"completed"/)
  assert.match(told('after'), /exited with code 0.*answer 42/)
  assert.match(told('denied'), /command\.deny_list/)
})
