package connlimit

import (
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// pipeResponse takes its deadline from a connection.
type pipeResponse struct {
	http.ResponseWriter
	conn net.Conn
}

func (pipeResponse) Flush() {}

func (p pipeResponse) SetReadDeadline(at time.Time) error { return p.conn.SetReadDeadline(at) }

func TestDiscardingABodyIsBounded(t *testing.T) {
	for name, c := range map[string]struct {
		write int
		pause time.Duration
		bytes int
		took  time.Duration
	}{
		"an endless body": {1 << 20, 0, lingerBytes, 0},
		"a byte at times": {1, 7 * time.Second, 9, lingerTime},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, sender := net.Pipe()
				sent := make(chan int)
				go func() {
					total := 0
					for piece := make([]byte, c.write); ; time.Sleep(c.pause) {
						n, err := sender.Write(piece)
						if total += n; err != nil {
							sent <- total
							return
						}
					}
				}()
				start := time.Now()
				DiscardBody(http.NewResponseController(pipeResponse{conn: server}), server)
				took := time.Since(start)
				_ = server.Close()
				if total := <-sent; total != c.bytes || took != c.took {
					t.Errorf("read %d bytes in %v", total, took)
				}
			})
		})
	}
}
