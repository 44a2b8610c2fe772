import assert from 'node:assert/strict'
import { test } from 'node:test'
import { NotFoundError, Sandbox, TimeoutError } from '@e2b/code-interpreter'
import { create, denied, eventually, output, raises } from './helpers.mjs'

test('the interpreter', async (t) => {
  const sandbox = await create(t, { envs: { A: 'of the sandbox' } }, Sandbox)
  const value = async (code, options) => {
    const execution = await sandbox.runCode(code, options)
    return execution.error?.name ?? execution.text
  }
  assert.equal((await sandbox.getInfo()).templateId, 'code-interpreter-v1')

  await t.test('values, output and errors', async () => {
    const first = await sandbox.runCode('import os, sys\nx = 41\nprint("a")\nprint("b", end="", file=sys.stderr)')
    assert.deepEqual([first.logs, first.results, first.error, first.executionCount], [{ stdout: ['a\n'], stderr: ['b'] }, [], undefined, 1])
    assert.deepEqual([await value('x + 1'), await value('os.getcwd()'), await value('')], ['42', "'/home/user'", undefined])
    const { error, logs, executionCount } = await sandbox.runCode('def f():\n    raise ValueError("é")\nf()')
    assert.deepEqual([error.name, error.value, logs.stderr, executionCount], ['ValueError', 'é', [], 5])
    assert.match(error.traceback, /line 2, in f\n    raise ValueError\("é"\)\n/)
    assert.deepEqual([await value('1 +'), await value('sys.exit(3)'), await value('x')], ['SyntaxError', 'SystemExit', '41'])
    assert.equal((await sandbox.runCode('print("€😀" * 100000)')).logs.stdout.join(''), '€😀'.repeat(100000) + '\n')
  })

  await t.test('rich results', async () => {
    const { results } = await sandbox.runCode(`
class Rich:
    def __repr__(self): return "rich"
    def _repr_html_(self): return "<b>é</b>"
    def _repr_png_(self): return b"\\x89PNG"
    def _repr_json_(self): return {"a": [1]}
display("shown"); Rich()`)
    assert.deepEqual(results.map((r) => [r.isMainResult, r.text, r.html, r.png, r.json, r.formats()]), [
      [false, "'shown'", undefined, undefined, undefined, []],
      [true, 'rich', '<b>é</b>', 'iVBORw==', { a: [1] }, ['html', 'png', 'json']],
    ])
  })

  await t.test('output comes while the code runs', async () => {
    let seen = ''
    const code = 'import time\nprint("waiting", end="")\nwhile not os.path.exists("go"): time.sleep(0.02)'
    const running = sandbox.runCode(code, { onStdout: ({ line }) => (seen += line) })
    await eventually('the output', () => seen === 'waiting')
    await sandbox.files.write('go', '')
    assert.equal((await running).error, undefined)
  })

  await t.test('variables last for one call', async () => {
    const read = '[os.environ.get(name) for name in "ABC"]'
    assert.equal(await value(`os.environ["C"] = "set"; ${read}`, { envs: { A: 'a', B: 'b' } }), "['a', 'b', 'set']")
    assert.equal(await value(read), "['of the sandbox', None, 'set']")
  })

  await t.test('contexts', async () => {
    const context = await sandbox.createCodeContext({ cwd: '/tmp' })
    assert.deepEqual(await sandbox.listCodeContexts(), [{ id: 'default', language: 'python', cwd: '/home/user' }, { id: context.id, language: 'python', cwd: '/tmp' }])
    assert.deepEqual([await value('x', { context }), await value('import os; x = 1; os.getcwd()', { context }), await value('x')], ['NameError', "'/tmp'", '41'])
    let begun = false
    const busy = value('import time; print(); time.sleep(600)', { context, onStdout: () => (begun = true) })
    await eventually('the cell to begin', () => begun)
    assert.equal(await value('x'), '41', 'another context does not wait for it')
    await sandbox.restartCodeContext(context)
    assert.deepEqual([await busy, await value('x', { context })], ['SandboxError', 'NameError'])
    const pid = await value('import os; os.getpid()', { context })
    await sandbox.removeCodeContext(context)
    assert.equal(await output(sandbox, `test -e /proc/${pid} || echo gone`), 'gone\n')
    await raises(sandbox.runCode('1', { context }), NotFoundError, /no context/)
    await raises(sandbox.createCodeContext({ language: 'r' }), NotFoundError, /not served/)
  })

  await t.test('other languages, time-outs and denials', async () => {
    const shell = await sandbox.runCode('echo $B $PWD; exit 2', { language: 'bash', envs: { B: 'b' } })
    assert.deepEqual([shell.logs.stdout, shell.error.value], [['b /home/user\n'], 'exit status 2'])
    await raises(sandbox.runCode('1', { language: 'cobol' }), NotFoundError, /not a language here/)
    await raises(sandbox.runCode('time.sleep(600)', { timeoutMs: 300 }), TimeoutError)
    assert.equal(await value('6 * 7'), '42')
    const closed = await sandbox.createCodeContext({ cwd: '/forbidden' })
    await denied(sandbox.runCode('1', { context: closed }), NotFoundError, 'site.guard', 'use another folder')
    assert.deepEqual([await value('import os; os._exit(0)'), await value('x')], ['ExitError', 'NameError'])
    await sandbox.kill()
    await raises(sandbox.runCode('1'), TimeoutError, /it was deleted/)
  })
})
