// Package dockerproxy is the agent's end of the Docker door: a local socket whose calls go to a gateway.
package dockerproxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
)

// Serve answers Docker clients on listener until ctx ends. Whoever can connect acts with the client's
// token. The proxy only adds the token and the tags, listens for published ports and copies bytes: the gateway makes every check.
func Serve(ctx context.Context, c *client.Client, listener net.Listener) error {
	door, err := url.Parse(strings.TrimRight(c.URL, "/") + "/docker")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := &proxy{ctx: ctx, door: door, setHeaders: c.SetHeaders, transport: c.HTTP1().HTTP.Transport}
	ports := &publisher{proxy: p, containers: map[string]*publication{}}
	defer ports.closeAll()
	quiet := log.New(io.Discard, "", 0) // what net/http logs may quote a request
	p.plain = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { p.rewrite(r.Out) }, Transport: ports, FlushInterval: -1, ErrorLog: quiet,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadGateway)
			_, _ = w.Write(p.unreachable(err))
		},
	}
	server := &http.Server{Handler: p, ReadHeaderTimeout: time.Minute, ErrorLog: quiet}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// maxBodyBytes is more than the door takes in a call that is not an upload.
const maxBodyBytes = 2 << 20

type proxy struct {
	ctx        context.Context
	door       *url.URL
	setHeaders func(http.Header)
	transport  http.RoundTripper
	plain      *httputil.ReverseProxy
}

// hijackedPaths matches the calls after which a connection carries a program's streams.
var hijackedPaths = regexp.MustCompile(`^(/v[0-9.]+)?/(containers/[^/]+/attach|exec/[^/]+/start)$`)

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost && hijackedPaths.MatchString(r.URL.Path) && isPlainPath(r.URL.Path) {
		p.hijack(w, r)
		return
	}
	// An upload may be refused while it is still being sent. To close the connection then would hide the reason from the client.
	control, body := http.NewResponseController(w), r.Body
	_ = control.EnableFullDuplex()
	if isPlainPath(r.URL.Path) {
		out := r.WithContext(r.Context())
		out.Body = io.NopCloser(body)
		p.plain.ServeHTTP(w, out)
	} else {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		_, _ = w.Write(dockerMessage(`the path has ".." in it; write it plainly`))
	}
	if r.ContentLength != 0 && r.Header.Get("Upgrade") == "" {
		connlimit.DiscardBody(control, body)
	}
}

// isPlainPath is false for a path that a server in front of the gateway might resolve, and so lend the token to another route.
func isPlainPath(path string) bool {
	return strings.HasPrefix(path+"/", "/") && !strings.Contains(path+"/", "/../")
}

// rewrite points a request at the door. A client's registry passwords stay here.
func (p *proxy) rewrite(r *http.Request) {
	target := *p.door
	target.Path, target.RawPath, target.RawQuery = p.door.Path+r.URL.Path, p.door.EscapedPath()+r.URL.EscapedPath(), r.URL.RawQuery
	r.URL, r.Host, r.RequestURI = &target, "", ""
	p.setHeaders(r.Header)
	r.Header.Del("X-Registry-Auth")
	r.Header.Del("X-Registry-Config")
}

func dockerMessage(text string) []byte {
	body, _ := json.Marshal(map[string]string{"message": text}) // text always encodes
	return body
}

func (p *proxy) unreachable(err error) []byte {
	return dockerMessage("sallyport docker-proxy cannot reach the gateway at " + p.door.Host + "; check that it runs, and SALLYPORT_URL: " + err.Error())
}

// hijack asks the gateway for an upgrade, whether or not the client asked for one, and copies each direction until it ends.
func (p *proxy) hijack(w http.ResponseWriter, r *http.Request) {
	var body []byte
	// dockerode announces chunks for an attach, and then sends raw input.
	if r.ContentLength >= 0 || !strings.HasSuffix(r.URL.Path, "/attach") {
		var err error
		if body, err = io.ReadAll(io.LimitReader(r.Body, maxBodyBytes)); err != nil {
			panic(http.ErrAbortHandler)
		}
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer conn.Close()
	defer context.AfterFunc(p.ctx, func() { _ = conn.Close() })()
	response := p.upgrade(r, body)
	defer response.Body.Close()
	gateway, upgraded := response.Body.(io.ReadWriteCloser)
	if response.StatusCode != http.StatusSwitchingProtocols || !upgraded {
		response.Close = true
		_ = response.Write(conn) // it fails only if the client has disconnected
		return
	}
	header := "HTTP/1.1 200 OK\r\nConnection: close\r\n"
	if r.Header.Get("Upgrade") != "" {
		header = "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
	}
	if _, err := io.WriteString(conn, header+"Content-Type: "+response.Header.Get("Content-Type")+"\r\n\r\n"); err != nil {
		return
	}
	earlyInput, _ := buffered.Peek(buffered.Reader.Buffered())
	copyBothWays(conn, earlyInput, gateway)
}

// upgrade does not use the request's context, which a half-close would cancel.
func (p *proxy) upgrade(r *http.Request, body []byte) *http.Response {
	out := withBody(p.ctx, r, body)
	p.rewrite(out)
	out.Header.Set("Connection", "Upgrade")
	out.Header.Set("Upgrade", "tcp")
	response, err := p.transport.RoundTrip(out)
	if err == nil {
		return response
	}
	return errorResponse(http.StatusBadGateway, p.unreachable(err))
}

func errorResponse(status int, text []byte) *http.Response {
	return &http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(text)), ContentLength: int64(len(text)),
	}
}

// closeWrite passes on the end of one direction.
func closeWrite(conn io.Writer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func copyBothWays(conn net.Conn, earlyInput []byte, gateway io.ReadWriter) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(gateway, io.MultiReader(bytes.NewReader(earlyInput), conn)) // however it ends, the input has ended
		_ = closeWrite(gateway)
		_, _ = io.Copy(io.Discard, conn)
	}()
	// docker-py drops any output that it reads along with the response header.
	awaitRead(conn)
	if _, err := io.Copy(conn, gateway); err == nil && closeWrite(conn) == nil {
		// Closing with input unread could reset the connection, and lose the end of the client's output.
		select {
		case <-sent:
		case <-time.After(30 * time.Second):
		}
	}
}

// headerPause is the time that a client gets to read the response header, where the system cannot say when it has.
const headerPause = 50 * time.Millisecond
