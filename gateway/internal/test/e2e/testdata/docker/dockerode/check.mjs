// Drives the Docker door with dockerode. The argument is an image that holds busybox.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { PassThrough } from "node:stream";
import { buffer } from "node:stream/consumers";

import Docker from "dockerode";
import tar from "tar-stream";

const docker = new Docker();
const Image = process.argv[2];
const data = randomBytes(300_000);

function demultiplex(frames) {
  const streams = [null, [], []];
  for (let at = 0; at < frames.length; ) {
    const end = at + 8 + frames.readUInt32BE(at + 4);
    streams[frames[at]].push(frames.subarray(at + 8, end));
    at = end;
  }
  return [Buffer.concat(streams[1]), Buffer.concat(streams[2])];
}

async function runAndRemove() {
  const [stdout, stderr] = [new PassThrough(), new PassThrough()];
  const output = Promise.all([buffer(stdout), buffer(stderr)]);
  const command = ["sh", "-c", "echo o; echo e >&2; exit 3"];
  const [result] = await docker.run(Image, command, [stdout, stderr], { Tty: false, HostConfig: { AutoRemove: true } });
  assert.equal(result.StatusCode, 3);
  assert.deepEqual((await output).map(String), ["o\n", "e\n"]);
}

async function runWithTerminal() {
  const terminal = new PassThrough();
  const output = buffer(terminal);
  const [result, container] = await docker.run(Image, ["sh", "-c", "test -t 1 && echo $A; exit 4"], terminal, { Env: ["A=b"] });
  assert.deepEqual([result.StatusCode, String(await output)], [4, "b\r\n"]);
  await container.remove();
}

async function runWithInput() {
  const container = await docker.createContainer({ Image, Cmd: ["cat"], OpenStdin: true, StdinOnce: true });
  const stream = await container.attach({ stream: true, hijack: true, stdin: true, stdout: true, stderr: true });
  const output = buffer(stream);
  await container.start();
  stream.end(data);
  assert.deepEqual(demultiplex(await output)[0], data);
  assert.equal((await container.wait()).StatusCode, 0);
  await container.remove();
}

async function execute(container, Cmd, input) {
  const exec = await container.exec({ Cmd, AttachStdin: Boolean(input), AttachStdout: true, AttachStderr: true });
  const stream = await exec.start(input ? { hijack: true, stdin: true } : {});
  const output = buffer(stream);
  if (input) stream.end(input);
  return [...demultiplex(await output), (await exec.inspect()).ExitCode];
}

async function runDetached() {
  const container = await docker.createContainer({ name: "box", Image, Cmd: ["sh", "-c", "echo out; echo err >&2; exec sleep 600"] });
  await container.start();
  assert.deepEqual((await execute(container, ["sh", "-c", "echo o; echo e >&2; exit 7"])).map(String), ["o\n", "e\n", "7"]);
  assert.deepEqual((await execute(container, ["cat"], data))[0], data);

  const upload = tar.pack();
  upload.entry({ name: "in/data" }, data);
  upload.finalize();
  await container.putArchive(upload, { path: "/workspace" });
  assert.deepEqual((await execute(container, ["cat", "in/data"]))[0], data);
  const download = (await container.getArchive({ path: "/workspace/in/data" })).pipe(tar.extract());
  const copied = await new Promise((resolve) => download.on("entry", (_, content) => resolve(buffer(content))));
  assert.deepEqual(copied, data);

  assert.deepEqual((await docker.listContainers()).map((c) => c.Names), [["/box"]]);
  await container.stop({ t: 30 });
  assert.equal((await container.inspect()).State.ExitCode, 143);
  assert.deepEqual(demultiplex(await container.logs({ stdout: true, stderr: true })).map(String), ["out\n", "err\n"]);
  await container.remove();
  assert.deepEqual(await docker.listContainers({ all: true }), []);
}

await runAndRemove();
await runWithTerminal();
await runWithInput();
await runDetached();
await assert.rejects(docker.createContainer({ Image, User: "root" }), { statusCode: 403, message: /use --user 65534:65534/ });
console.log("passed");
