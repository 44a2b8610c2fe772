package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
)

const (
	// recordHandshake is the first byte of a TLS connection.
	recordHandshake     = 22
	maxClientHelloBytes = 64 << 10
)

// readClientHello reads a whole ClientHello, over however many records and reads it
// takes, with the parser of crypto/tls. It returns all that it read, to be sent on,
// and the server name as printable ASCII.
func readClientHello(from io.Reader) (read []byte, name string, err error) {
	var kept bytes.Buffer
	errRead := errors.New("the ClientHello has been read")
	err = tls.Server(&readOnlyConn{reader: io.TeeReader(io.LimitReader(from, maxClientHelloBytes), &kept)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errRead
		},
	}).Handshake()
	if !errors.Is(err, errRead) {
		return nil, "", err
	}
	// Policy ignores letter case, and some letters outside ASCII have a lower case inside it.
	quoted := fmt.Sprintf("%+.300q", name)
	return kept.Bytes(), quoted[1 : len(quoted)-1], nil
}

// readOnlyConn discards what is written to it.
type readOnlyConn struct {
	net.Conn
	reader io.Reader
}

func (l *readOnlyConn) Read(p []byte) (int, error) { return l.reader.Read(p) }

func (*readOnlyConn) Write(p []byte) (int, error) { return len(p), nil }

// alert is the TLS record that ends a handshake, as access_denied or else internal_error.
func alert(denied bool) []byte {
	const recordAlert, fatal, accessDenied, internalError = 21, 2, 49, 80
	description := byte(internalError)
	if denied {
		description = accessDenied
	}
	return []byte{recordAlert, 3, 3, 0, 2, fatal, description}
}
