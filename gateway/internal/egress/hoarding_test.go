package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

func TestRefusedStreamsThatAreNeverReadAreBounded(t *testing.T) {
	const concurrent, connections = 3, 3
	r := newOpenedRig(t, nil, func(r *openedRig) { r.settings.Concurrent = concurrent })
	reset := make(chan struct{}, concurrent*connections)
	for range connections {
		conn := tls.Client(r.tunnel(forgeHost+":443"), r.trust(forgeHost, "h2"))
		defer conn.Close()
		_, err := io.WriteString(conn, http2.ClientPreface)
		must(t, err)
		framer := http2.NewFramer(conn, conn)
		must(t, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}))
		var block bytes.Buffer
		encoder := hpack.NewEncoder(&block)
		for stream := range uint32(concurrent) {
			block.Reset()
			for _, field := range [][2]string{{":method", "GET"}, {":scheme", "https"}, {":authority", mirrorHost}, {":path", "/"}} {
				must(t, encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
			}
			must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*stream + 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
		}
		go func() {
			for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
				if _, isReset := frame.(*http2.RSTStreamFrame); isReset {
					reset <- struct{}{}
				}
			}
		}()
	}
	// Some streams have a place, and as many may wait for one. The test times out if the others are kept too.
	for range concurrent*connections - 2*concurrent {
		<-reset
	}
}

func TestDialsThatOutliveTheirRequestsAreBounded(t *testing.T) {
	s := &session{limits: config.Egress{Concurrent: 2}}
	var stalled sync.WaitGroup
	began, end := make(chan struct{}), make(chan struct{})
	dial := s.limitDials(func(context.Context, string, string) (net.Conn, error) {
		began <- struct{}{}
		<-end
		return nil, http.ErrHandlerTimeout
	})
	for range 4 {
		stalled.Go(func() { _, _ = dial(t.Context(), "", "") })
		<-began
	}
	if _, err := dial(t.Context(), "", ""); !problem.Is(err, "egress_busy") {
		t.Errorf("a fifth dial got %v", err)
	}
	close(end)
	stalled.Wait()
	same(t, "dials in progress", 0, s.pool.dials.Load())
}

func TestAnOpaqueHostWithARequestRuleIsDenied(t *testing.T) {
	r := newOpenedRig(t, nil, func(r *openedRig) { r.settings.Opaque = []string{mirrorHost + ":443"} })
	status, _ := r.open().ask(head("CONNECT "+mirrorHost+":443", mirrorHost))
	same(t, "status", "403 Forbidden (sallyport: egress.opened)", status)
}
