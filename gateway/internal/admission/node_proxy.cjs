// Sallyport loads this into Node, which ignores the proxy variables. It tunnels each TCP connection that
// would leave the container, and so serves fetch, WebSocket, http, https and any library's own agent.
'use strict';

const net = require('net'); // all else is loaded by the first connection
const connect = net.Socket.prototype.connect;

net.Socket.prototype.connect = function (...args) {
  const given = Array.isArray(args[0]) ? args[0] : args; // net.connect passes its arguments as one
  const { host, port, path } = typeof given[0] === 'object' ? given[0] || {} : { port: given[0], host: given[1] };
  const valid = !path && typeof host === 'string' && /^[\w.:-]+$/.test(host) && /^\d+$/.test(port) && port < 65536;
  const proxy = valid && proxyFor(host.toLowerCase(), port, this.encrypted);
  if (!proxy) return connect.apply(this, args);

  if (this.destroyed) this._undestroy();
  this.connecting = true; // what is written now waits
  const connected = given.find((arg) => typeof arg === 'function');
  if (connected) this.once('connect', connected);
  openTunnel(this, proxy, net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`);
  return this;
};

// proxyFor returns the proxy's address, or nothing for a direct connection.
function proxyFor(host, port, secure) {
  const env = process.env;
  const local = net.isIP(host) ? /^((::ffff:)?127\.|0\.0\.0\.0$|[0:]+1?$)/ : /(^|\.)localhost\.?$/;
  if (local.test(host) || host === require('os').hostname().toLowerCase()) return;
  for (const entry of `${env.no_proxy || ''},${env.NO_PROXY || ''}`.toLowerCase().split(/[\s,]+/)) {
    const suffix = entry.replace(/^\*?\.?/, '.');
    if (entry === '*' || (entry && [`.${host}`, `.${host}:${port}`].some((name) => name.endsWith(suffix)))) return;
  }
  const url = secure ? env.https_proxy || env.HTTPS_PROXY : env.http_proxy || env.HTTP_PROXY;
  const parts = /^http:\/\/([\w.-]+):(\d+)\/?$/.exec(url);
  return parts && { host: parts[1], port: Number(parts[2]) };
}

function openTunnel(socket, proxy, target) {
  const tunnel = connect.call(new net.Socket({ allowHalfOpen: true }), proxy).setNoDelay(true);
  let answer = '';
  const abandon = () => tunnel.destroy();
  const fail = (cause) => {
    const [head, body] = answer.split('\r\n\r\n');
    const why = body === undefined ? (cause ? cause.message : 'it closed the connection') : `${head.split('\r\n')[0]}\n${body.trim()}`;
    socket.destroy(Object.assign(new Error(`the proxy did not connect to ${target}: ${why}`), { code: 'ERR_PROXY_TUNNEL' }));
  };
  const read = (chunk) => {
    answer += chunk.toString('latin1');
    const head = /^HTTP\/1\.\d 200[^]*?\r\n\r\n/.exec(answer);
    if (!head) return; // a refusal is read to its end
    tunnel.pause().off('data', read).off('end', fail).unshift(Buffer.from(answer.slice(head[0].length), 'latin1'));
    answer = '';
    join(socket, tunnel, () => {
      tunnel.off('error', fail);
      socket.off('close', abandon);
    });
  };
  socket.once('close', abandon);
  tunnel.on('data', read).on('end', fail).on('error', fail).write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`);
}

// join connects the socket to the tunnel through a listener of its own, since a TLS socket can neither
// speak to the proxy first nor take over a connection.
function join(socket, tunnel, joined) {
  const server = net.createServer({ allowHalfOpen: true }, (inner) => {
    server.close();
    if (tunnel.destroyed) return inner.destroy();
    joined();
    inner.on('error', () => tunnel.destroy());
    tunnel.on('error', () => inner.destroySoon());
    // Only the program's own socket keeps Node running, until what it wrote has been passed on.
    inner.setNoDelay(true).unref().pipe(tunnel.unref()).pipe(inner);
    socket.once('close', () => {
      const done = () => [inner, tunnel].forEach((end) => end.destroy());
      if (tunnel.destroyed || tunnel.writableFinished) return done();
      inner.ref();
      tunnel.ref().once('finish', done).once('close', done);
    });
  });
  tunnel.once('close', () => server.close());
  server.on('error', (error) => socket.destroy(error)).listen({ host: '127.0.0.1', port: 0, exclusive: true }, () => {
    if (socket.destroyed) return server.close();
    socket._undestroy = () => {}; // connect would reset the stream, and forget that it was ended meanwhile
    connect.call(socket, { host: '127.0.0.1', port: server.address().port });
    delete socket._undestroy;
  });
}
