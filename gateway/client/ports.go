package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
)

// PortProtocol is what a connection to a sandbox's port is upgraded to: the port's own bytes, both ways.
const PortProtocol = "sallyport-port"

// PortConn is a connection to a port in a sandbox.
type PortConn interface {
	io.ReadWriteCloser
	// CloseWrite ends this side's data, and leaves the other direction open.
	CloseWrite() error
}

// DialPort connects to one of the ports that a sandbox was created with. ctx bounds only the connecting.
func (c *Client) DialPort(ctx context.Context, id string, port int) (PortConn, error) {
	path := sandboxPath(id) + "/ports/" + strconv.Itoa(port)
	http1 := c.HTTP1()
	response, err := http1.send(ctx, http.MethodPost, path, nil, withHeader("Connection", "Upgrade"), withHeader("Upgrade", PortProtocol))
	if err != nil {
		http1.HTTP.CloseIdleConnections()
		return nil, err
	}
	conn, ok := response.Body.(PortConn)
	if !ok {
		return nil, errors.Join(errors.New("the connection was not upgraded; a proxy in front of the gateway must pass upgrades on, and the client must have no time-out"), response.Body.Close())
	}
	return conn, nil
}

// HTTP1 returns a copy of the client that speaks only HTTP/1.1, since HTTP/2 cannot upgrade a connection.
func (c *Client) HTTP1() *Client {
	copied, base := *c, http.Client{}
	if c.HTTP != nil {
		base = *c.HTTP
	}
	if base.Transport == nil {
		base.Transport = http.DefaultTransport
	}
	if transport, ok := base.Transport.(*http.Transport); ok {
		transport = transport.Clone()
		transport.Protocols, transport.TLSNextProto = new(http.Protocols), nil
		transport.Protocols.SetHTTP1(true)
		if transport.TLSClientConfig != nil {
			transport.TLSClientConfig.NextProtos = nil
		}
		transport.DisableCompression, transport.MaxIdleConnsPerHost = true, 16
		base.Transport = transport
	}
	copied.HTTP = &base
	return &copied
}
