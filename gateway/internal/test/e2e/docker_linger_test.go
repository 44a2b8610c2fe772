package e2e

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// The client reads nothing until it has sent the whole body, which is more than the sockets hold.
func TestDockerRefusalReachesAClientThatIsStillSending(t *testing.T) {
	t.Parallel()
	d, body := dockerStart(t, ""), make([]byte, 32<<20)
	for _, c := range []struct {
		method, path, says string
		chunked, closes    bool
	}{
		{http.MethodPost, "/build", "does not serve", true, false},
		{http.MethodPost, "/build", "does not serve", true, true},
		{http.MethodPost, "/images/load", "does not serve", false, false},
		{http.MethodPut, "/containers/missing/archive?path=/tmp", "No such container", true, false},
		{http.MethodPost, "/../build", "write it plainly", false, true},
	} {
		conn, err := net.Dial("unix", d.socket)
		gt.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		request, err := http.NewRequestWithContext(t.Context(), c.method, "http://docker"+c.path, bytes.NewReader(body))
		gt.Must(t, err)
		if request.Close = c.closes; c.chunked {
			request.ContentLength = -1
		}
		if err := request.Write(conn); err != nil {
			t.Errorf("%+v: %v", c, err)
			continue
		}
		response, err := http.ReadResponse(bufio.NewReader(conn), request)
		gt.Must(t, err)
		text, err := io.ReadAll(response.Body)
		gt.Must(t, err)
		gt.Must(t, response.Body.Close())
		dockerWantText(t, string(text), c.says)
	}
}
