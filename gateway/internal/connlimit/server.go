package connlimit

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
)

// A request's headers and query are kept for as long as it lasts, and many short ones take far more memory than their size.
const (
	maxHeaderLines = 256
	maxQueryParams = 512
)

type connKey struct{}

// Configure has a server report on the connections that it gets from a [Listener], with or without TLS.
// It wraps the server's Handler, and sets its ConnContext and ConnState.
func Configure(server *http.Server) {
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, unwrap(c))
	}
	server.ConnState = func(c net.Conn, state http.ConnState) {
		if c := unwrap(c); c != nil && state == http.StateIdle {
			c.endRequest()
		}
	}
	next := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if headerLines(r.Header) > maxHeaderLines || strings.Count(r.URL.RawQuery, "&") >= maxQueryParams {
			w.Header().Set("Connection", "close")
			http.Error(w, fmt.Sprintf("a request may have at most %d headers and %d query parameters", maxHeaderLines, maxQueryParams), http.StatusRequestHeaderFieldsTooLarge)
			return
		}
		if c, _ := r.Context().Value(connKey{}).(*conn); c != nil {
			c.handling.Store(true)
			c.listener.large.leave(c)
		}
		next.ServeHTTP(w, r)
	})
}

// Identify counts the connection of the request with this context against a principal whose
// token has been checked. Its error is a problem, if that principal has used up its share.
func Identify(ctx context.Context, principal string) error {
	c, _ := ctx.Value(connKey{}).(*conn)
	if c == nil {
		return nil
	}
	evicted, err := c.listener.principals.claim(c, principal)
	if err != nil {
		return err
	}
	c.listener.anonymous.leave(c)
	if evicted != nil {
		_ = evicted.Close()
	}
	return nil
}

// Close closes the connection of the request with this context, even one that its handler has taken over.
func Close(ctx context.Context) {
	if c, _ := ctx.Value(connKey{}).(*conn); c != nil {
		_ = c.Close() // it may be closed already
	}
}

// Identified reports whether the request with this context counts against a principal.
func Identified(ctx context.Context) bool {
	c, _ := ctx.Value(connKey{}).(*conn)
	return c != nil && c.listener.principals.isBusy(c)
}

// endRequest is called before the server looks at the next request, of which it may hold a part already.
func (c *conn) endRequest() {
	if c.listener.principals.markIdle(c) {
		c.received.Store(0)
	}
	c.handling.Store(false)
	c.waitToParse() // on a closed connection the next read fails
}

func unwrap(c net.Conn) *conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	limited, _ := c.(*conn)
	return limited
}

func headerLines(header http.Header) (lines int) {
	for _, values := range header {
		lines += len(values)
	}
	return lines
}
