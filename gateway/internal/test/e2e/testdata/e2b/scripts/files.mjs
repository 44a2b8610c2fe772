import assert from 'node:assert/strict'
import { test } from 'node:test'
import { FileNotFoundError, InvalidArgumentError, NotEnoughSpaceError, SandboxError } from 'e2b'
import { create, eventually, older, output, raises } from './helpers.mjs'

test('files', async (t) => {
  const sandbox = await create(t)
  const { files } = sandbox

  await t.test('every byte and name survives', async () => {
    const bytes = Uint8Array.from({ length: 3 << 20 }, (_, i) => (i * 7 + (i >> 8)) % 256)
    const written = await files.write('deep/er/data.bin', bytes.buffer)
    assert.deepEqual([written.name, written.path, written.type], ['data.bin', '/home/user/deep/er/data.bin', 'file'])
    assert.ok(Buffer.from(await files.read('~/deep/../deep/er/data.bin', { format: 'bytes' })).equals(bytes))
    for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
      const names = ['/tmp/a b/50%é?#.txt', 'quote"d', 'two\nlines']
      const text = `\uFEFFx\r\n${JSON.stringify(options)}`
      await files.write(names.map((path) => ({ path, data: text + path })), options)
      for (const name of names) assert.equal(Buffer.from(await files.read(name, { format: 'bytes' })).toString(), text + name)
    }
    await files.write('streamed', new Blob(['a', 'b']).stream())
    assert.equal(await new Response(await files.read('streamed', { format: 'stream' })).text(), 'ab')
    await files.write('empty', '')
    assert.deepEqual([await files.read('empty'), await output(sandbox, 'wc -c < empty')], ['', '0\n'])
  })

  await t.test('folders', async () => {
    assert.deepEqual([await files.makeDir('tree/sub'), await files.makeDir('tree/sub')], [true, false])
    await output(sandbox, 'cd tree; printf abc > sub/file; chmod 640 sub/file; touch -d @1700000000 sub/file; ln -s sub/file link')
    const listed = async (options) => (await files.list('tree', options)).map((entry) => `${entry.type} ${entry.path.slice('/home/user/tree/'.length)}`)
    const link = older ? [] : ['symlink link'] // the older SDK has no such type
    assert.deepEqual([await listed(), await listed({ depth: 2 })], [[...link, 'dir sub'], [...link, 'dir sub', 'file sub/file']])
    const info = await files.getInfo('tree/sub/file')
    assert.deepEqual([info.name, info.size, info.mode, info.permissions, +info.modifiedTime], ['file', 3, 0o640, '-rw-r-----', 1700000000000])
    assert.deepEqual([(await files.getInfo('tree/link')).symlinkTarget, await files.read('tree/link')], ['sub/file', 'abc'])
    assert.equal((await files.rename('tree/sub/file', '/tmp/moved')).path, '/tmp/moved')
    assert.deepEqual(await Promise.all(['tree/sub/file', '/tmp/moved', '/tmp/moved/below'].map((name) => files.exists(name))), [false, true, false])
    await files.remove('tree')
    await files.remove('tree')
    assert.equal(await files.exists('tree'), false)
  })

  await t.test('errors', async () => {
    for (const call of ['read', 'list', 'getInfo']) await raises(files[call]('missing'), FileNotFoundError, /\/home\/user\/missing/)
    await raises(files.rename('missing', 'other'), FileNotFoundError)
    await raises(files.watchDir('missing', () => {}), FileNotFoundError)
    await raises(files.read('/tmp'), InvalidArgumentError, /folder/)
    await raises(files.makeDir('empty'), InvalidArgumentError)
    await raises(files.watchDir('empty', () => {}), InvalidArgumentError)
    await raises(files.write('/etc/a', 'x'), SandboxError, /\/etc\/a: .*read-only/)
    await output(sandbox, 'cat /dev/zero > /workspace/full; true')
    await raises(files.write('/workspace/more', 'x'.repeat(1 << 16)), NotEnoughSpaceError)
    await files.remove('/workspace/full')
  })

  await t.test('watching', async () => {
    await files.write('watched/sub/old', 'x')
    const [shallow, deep] = [[], []]
    const note = (events) => (event) => events.push(`${event.type} ${event.name}`)
    const handles = [await files.watchDir('watched', note(shallow), { timeoutMs: 0 }), await files.watchDir('watched', note(deep), { recursive: true, timeoutMs: 0 })]
    const want = []
    for (const [change, ...events] of [
      [() => files.write('watched/sub/new', 'abc'), 'create sub/new', 'write sub/new'],
      [() => files.write('watched/a', 'abc'), 'create a', 'write a'],
      [() => output(sandbox, 'python3 -c "import os; os.write(os.open(\'watched/a\', os.O_WRONLY | os.O_APPEND), b\'d\')"'), 'write a'],
      [() => output(sandbox, 'chmod 600 watched/a'), 'chmod a'],
      [() => files.remove('watched/a'), 'remove a'],
      [() => files.makeDir('watched/b'), 'create b'],
    ]) {
      await change()
      want.push(...events)
      // One write changes a file's time and its size, and a listing may come between the two.
      const distinct = (all) => all.filter((event, i) => event !== all[i - 1]).join()
      await eventually(events.join(), () => distinct(deep) === distinct(want) && distinct(shallow) === distinct(want.slice(2)) && deep.length >= want.length && shallow.length >= want.length - 2)
    }
    for (const handle of handles) await handle.stop()
  })

  await t.test('a watch ends at a path that policy denies', async () => {
    const events = []
    let failure
    await files.watchDir('/tmp', (event) => events.push(event.name), { timeoutMs: 0, onExit: (error) => (failure = error) })
    await output(sandbox, 'touch /tmp/forbidden')
    await eventually('the end of the watch', () => failure)
    await raises(Promise.reject(failure), SandboxError, /site\.guard/)
    assert.deepEqual(events, [])
  })
})
