// Loaded before every script. It refuses each connection that is not to one of the test's own ports on loopback,
// so that no default address of an SDK's can be reached. It also stands for the wildcard DNS of e2b.test.
import net from 'node:net'

const ports = process.env.ALLOWED_PORTS.split(',')
const connect = net.Socket.prototype.connect

net.Socket.prototype.connect = function (...args) {
  const options = [args].flat(2)[0]
  const { host, port } = options
  if (!ports.includes(String(port)) || !(host === '127.0.0.1' || host?.endsWith('.e2b.test'))) {
    console.error(`refused a connection to ${host}:${port}`)
    process.exit(3)
  }
  options.lookup = (_, { all }, found) => (all ? found(null, [{ address: '127.0.0.1', family: 4 }]) : found(null, '127.0.0.1', 4))
  return connect.apply(this, args)
}
