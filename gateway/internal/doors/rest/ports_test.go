package rest

import (
	"crypto/rand"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAConsoleSessionNeverEntersASandbox(t *testing.T) {
	const head, tail = "GET /console/x HTTP/1.1\r\nCookie: sallyport=A2; " + ConsoleCookie + "=", "; OTHER=B3\r\n\r\n"
	session := rand.Text()
	for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		got, err := io.ReadAll(&cookieScrubber{from: split(strings.NewReader(strings.Repeat(head+session+tail, 2)))})
		if want := strings.Repeat(head+strings.Repeat("*", len(session))+tail, 2); err != nil || string(got) != want {
			t.Errorf("got %q, %v", got, err)
		}
	}
}
