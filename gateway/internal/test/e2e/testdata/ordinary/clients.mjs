// Uses each of Node's clients with no proxy setting, and prints what came of it.
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { text } from 'node:stream/consumers';
import axios from 'axios';
import LibrarySocket from 'ws';

const [plain, secure] = process.argv.slice(2);

async function show(name, attempt) {
  console.log(`${name}:`, await attempt().catch((error) => (error.cause ?? error).message.split('\n')[0]));
}
const fetched = async (url, options) => (await fetch(url, options)).text();
const got = async (module, url, options = {}) => text((await once(module.get(url, options), 'response'))[0]);
const echoed = (Socket, url) => new Promise((resolve, reject) => {
  const socket = new Socket(url);
  socket.onopen = () => socket.send('echo');
  socket.onerror = reject;
  socket.onmessage = ({ data }) => resolve(data, socket.close());
});

for (const [module, url] of [[http, `http://${plain}`], [https, `https://${secure}`]]) {
  await show('fetch', () => fetched(url));
  await show('large', async () => (await fetched(`${url}/echo`, { method: 'POST', body: 'x'.repeat(3e6) })).length);
  await show('get', () => got(module, url));
  // The connection that this keeps must not keep Node from exiting.
  await show('own agent', () => got(module, url, { agent: new module.Agent({ keepAlive: true }) }));
  await show('axios', async () => (await axios.get(url)).data);
  await show('ws', () => echoed(LibrarySocket, `${url.replace('http', 'ws')}/ws`));
  await show('WebSocket', () => echoed(globalThis.WebSocket ?? LibrarySocket, `${url.replace('http', 'ws')}/ws`)); // Node 18 has none
}

await show('socket', () => {
  const [host, port] = plain.split(':');
  const socket = new net.Socket().connect(port, host, () => socket.write('\r\n'));
  socket.write('GET / HTTP/1.0\r\n');
  return text(socket).then((answer) => answer.split('\r\n\r\n')[1]);
});
await show('ended early', () => once(net.connect(...plain.split(':').reverse()).end(), 'finish').then(() => 'sent'));

const server = http.createServer((_, response) => response.setHeader('Connection', 'close').end('local'));
await once(server.listen(0), 'listening');
for (const host of ['localhost', '127.0.0.1']) await show(host, () => fetched(`http://${host}:${server.address().port}`));
server.close();

await show('refused', () => fetched('https://other.example.org'));
process.env.NO_PROXY = '.example.org';
await show('NO_PROXY', () => got(http, `http://${plain}`, { agent: false, lookup: (_host, _options, done) => done(new Error('direct')) }));
process.env.NO_PROXY = '';
for (let i = 0; i < 60; i++) await fetched('http://other.example.org').catch(() => {});
await show('unrecorded', () => got(http, 'http://other.example.org'));
