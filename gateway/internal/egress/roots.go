package egress

import (
	"bytes"
	"crypto/x509"
	"net/http"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// rootCache holds the pool that was made from the last content of egress.ca.
type rootCache struct {
	mu   sync.Mutex
	text []byte
	pool *x509.CertPool
}

// upstreamRoots returns the authorities that a host's certificate is verified against: the system's, and those in egress.ca.
// The file is read at each call, and the pool is the same one for as long as its content is. Nil stands for the system's alone.
func (p *Proxy) upstreamRoots(settings config.Egress) (*x509.CertPool, error) {
	if settings.CA == "" {
		return nil, nil
	}
	pool, err := p.roots.read(p.Settings().Path(settings.CA))
	if err != nil {
		return nil, problem.New(http.StatusServiceUnavailable, "egress_ca_unreadable", "the file that egress.ca names is missing or holds no certificate; the operator must mend it").Because(err)
	}
	return pool, nil
}

func (c *rootCache) read(path string) (*x509.CertPool, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pool != nil && bytes.Equal(text, c.text) {
		return c.pool, nil
	}
	pool, err := textfile.SystemCertPoolWith(path, text)
	if err != nil {
		return nil, err
	}
	c.text, c.pool = text, pool
	return pool, nil
}
