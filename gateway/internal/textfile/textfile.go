// Package textfile reads small text files, such as settings, keys and tokens.
//
// A file may be UTF-8, with or without a byte order mark (BOM), or UTF-16 with one. Line ends are
// left as they are, so each parser must accept CRLF. Never decode a program's code or input.
package textfile

import (
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns text as UTF-8 without a BOM. Text that has no BOM is returned unchanged.
func Decode(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it cannot fail: bad UTF-16 becomes U+FFFD
	return text
}

// Read reads and decodes a file of at most 1 MiB.
func Read(path string) ([]byte, error) {
	data, err := ReadRaw(path, 1<<20)
	return Decode(data), err
}

// ReadRaw reads a file of at most limit bytes, and does not decode it.
func ReadRaw(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, limit>>20)
	}
	return data, err
}

// ReadToken reads a file that holds one bearer token.
func ReadToken(path string) (string, error) {
	text, err := Read(path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one token alone, on one line", path)
	}
	return token, nil
}

// ReadCertPool reads a PEM file of CA certificates.
func ReadCertPool(path string) (*x509.CertPool, error) {
	text, err := Read(path)
	if err != nil {
		return nil, err
	}
	return addCertificates(x509.NewCertPool(), path, text)
}

// SystemCertPoolWith returns the system's roots, and the CA certificates in the text of the PEM file at path.
func SystemCertPoolWith(path string, text []byte) (*x509.CertPool, error) {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool() // a machine may have no roots of its own
	}
	return addCertificates(pool, path, text)
}

func addCertificates(pool *x509.CertPool, path string, text []byte) (*x509.CertPool, error) {
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}
