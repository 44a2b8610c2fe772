import assert from 'node:assert/strict'
import { test } from 'node:test'
import { CommandExitError, InvalidArgumentError, NotFoundError, Sandbox, SandboxError, TimeoutError } from 'e2b'
import { create, eventually, output, raises } from './helpers.mjs'

test('commands', async (t) => {
  const sandbox = await create(t, { envs: { A: 'of the sandbox', B: 'of the sandbox' } })
  const { commands, pty } = sandbox

  await t.test('output and exit codes', async () => {
    const { exitCode, stdout, stderr } = await commands.run('printf "a\\n\\nb"; printf é >&2')
    assert.deepEqual([exitCode, stdout, stderr], [0, 'a\n\nb', 'é'])
    const failed = await raises(commands.run('echo out; echo err >&2; exit 3'), CommandExitError, /^exit status 3$/)
    assert.deepEqual([failed.exitCode, failed.stdout, failed.stderr], [3, 'out\n', 'err\n'])
    assert.equal((await raises(commands.run('no-such-program'), CommandExitError)).exitCode, 127)
    assert.equal((await raises(commands.run('kill -TERM $$'), CommandExitError, /SIGTERM/)).exitCode, 143)
    assert.match((await raises(commands.run('true', { cwd: '/missing' }), CommandExitError)).stderr, /\/missing/)
    assert.equal(await output(sandbox, `python3 -c 'print("€😀" * 100000)'`), '€😀'.repeat(100000) + '\n')
    assert.equal((await raises(commands.run('yes'), CommandExitError, /output|stdout/)).stdout, 'y\n'.repeat(1 << 19))
    assert.equal(await output(sandbox, 'pwd; echo $A, $B; cat', { cwd: '/tmp', envs: { B: 'its own' }, user: 'user' }), '/tmp\nof the sandbox, its own\n')
    await raises(commands.run('a\0b'), InvalidArgumentError, /NUL/)
  })

  await t.test('streams, in the background, with stdin', async () => {
    let seen = ''
    const script = 'echo ready; read line; echo "got $line" >&2; sha256sum'
    const handle = await commands.run(script, { background: true, stdin: true, cwd: '/tmp', onStdout: (text) => (seen += text), onStderr: (text) => (seen += text) })
    await eventually('the first line', () => seen === 'ready\n')
    assert.deepEqual(await commands.list(), [{ pid: handle.pid, cmd: '/bin/bash', args: ['-l', '-c', script], envs: {}, cwd: '/tmp' }])
    await commands.sendStdin(handle.pid, 'é\n')
    await eventually('the answer', () => seen === 'ready\ngot é\n')
    const large = 'x'.repeat(500_000)
    await commands.sendStdin(handle.pid, large)
    await raises(commands.sendStdin(handle.pid, large + large), InvalidArgumentError, /smaller pieces/)
    await commands.closeStdin(handle.pid)
    const sum = Buffer.from(await crypto.subtle.digest('SHA-256', Buffer.from(large))).toString('hex')
    assert.equal((await handle.wait()).stdout, `ready\n${sum}  -\n`)
    assert.deepEqual(await commands.list(), [])
  })

  await t.test('a command outlives its client', async () => {
    const handle = await commands.run('read line; echo $line; exit 4', { background: true, stdin: true })
    await handle.disconnect()
    const again = await (await Sandbox.connect(sandbox.sandboxId)).commands.connect(handle.pid)
    await commands.sendStdin(handle.pid, 'later\n')
    const ended = await raises(again.wait(), CommandExitError)
    assert.deepEqual([ended.exitCode, ended.stdout], [4, 'later\n'])
    await raises(commands.connect(handle.pid), NotFoundError, /no running process/)
  })

  await t.test('a kill and a time-out end it', async () => {
    const handle = await commands.run('sleep 601 & sleep 601', { background: true })
    await raises(commands.sendStdin(handle.pid, 'a'), SandboxError, /stdin set to true/)
    assert.deepEqual([await handle.kill(), await commands.kill(handle.pid)], [true, false])
    assert.equal((await raises(handle.wait(), CommandExitError)).exitCode, 137)
    await raises(commands.run('sleep 601', { timeoutMs: 500 }), TimeoutError)
    await eventually('no sleep to be left', async () => (await output(sandbox, 'cat /proc/*/comm 2>/dev/null | grep -c sleep; true')) === '0\n')
  })

  await t.test('a terminal', async () => {
    let screen = Buffer.alloc(0)
    const terminal = await pty.create({ cols: 100, rows: 30, onData: (data) => (screen = Buffer.concat([screen, data])) })
    const type = (text) => pty.sendInput(terminal.pid, Buffer.from(text))
    await type("stty size; echo $TERM; printf '\\377\\376\\n'\n")
    await eventually('the first size', () => screen.includes(Buffer.from('30 100\r\nxterm-256color\r\n\xff\xfe\r\n', 'latin1')))
    await pty.resize(terminal.pid, { cols: 50, rows: 20 })
    await type('until [ "$(stty size)" = "20 50" ]; do sleep 0.05; done; exit 5\n')
    assert.equal((await raises(terminal.wait(), CommandExitError)).exitCode, 5)
    const other = await pty.create({ cols: 80, rows: 24, onData() {} })
    assert.equal(await pty.kill(other.pid), true)
  })
})
