package rest

import (
	"errors"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

// pipeResponse is a response on a connection with no buffer.
type pipeResponse struct{ net.Conn }

func (pipeResponse) Header() http.Header { return http.Header{} }
func (pipeResponse) WriteHeader(int)     {}

func TestSlowReadersGetWholeResponses(t *testing.T) {
	const size = 11_000_000
	for name, c := range map[string]struct {
		pause time.Duration
		want  error
	}{
		"128 KiB a second": {time.Second, nil},
		"a stalled reader": {stallLimit + time.Second, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, reader := net.Pipe()
				read := make(chan int)
				go func() {
					total, buffer := 0, make([]byte, 32<<10)
					for reads := 1; ; reads++ {
						n, err := reader.Read(buffer)
						if total += n; err != nil {
							read <- total
							return
						}
						if reads%4 == 0 {
							time.Sleep(c.pause)
						}
					}
				}()
				w := pipeResponse{server}
				written, err := (&deadlineWriter{ResponseWriter: w, control: http.NewResponseController(w)}).Write(make([]byte, size))
				_ = server.Close()
				if total := <-read; !errors.Is(err, c.want) || total != written || (total == size) != (c.want == nil) {
					t.Errorf("wrote %d and read %d of %d bytes, with the error %v", written, total, size, err)
				}
			})
		})
	}
}
