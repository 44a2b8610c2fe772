// Package authority makes the certificate authority with which the gateway opens one container's TLS.
//
// An authority can vouch only for the hosts that it was made for, and only until it expires. Its key exists
// in this package's memory alone: nothing here returns, prints or stores it.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// clockSkew is how far a sandbox's clock may be behind the gateway's.
	clockSkew = time.Hour
	// noName is a reserved domain. A kind of name with no constraint is unlimited, so an unwanted kind is limited to this.
	noName = "invalid"
)

// Authority signs certificates for a fixed list of hosts. It is safe for concurrent use.
type Authority struct {
	certificate *x509.Certificate
	hosts       []string
	// sign holds the key, where no formatting or reflection reaches it.
	sign func(template *x509.Certificate, public crypto.PublicKey) ([]byte, error)

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// New makes an authority for some hosts, each a lower-case name or an IP address, with no port.
func New(hosts []string, notAfter time.Time) (*Authority, error) {
	if len(hosts) == 0 {
		return nil, errors.New("an authority needs at least one host")
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Clients find an issuer by its name, so no two have the same.
		Subject:   pkix.Name{Organization: []string{"Sallyport"}, CommonName: "Sallyport sandbox authority " + rand.Text()[:10]},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: notAfter,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	a := &Authority{hosts: slices.Compact(slices.Sorted(slices.Values(hosts))), leaves: map[string]*tls.Certificate{}}
	if err := constrain(template, a.hosts); err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	if a.certificate, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	// The parsed certificate has the key identifier that Python requires a leaf to name. The template does not.
	a.sign = func(leaf *x509.Certificate, public crypto.PublicKey) ([]byte, error) {
		return x509.CreateCertificate(rand.Reader, leaf, a.certificate, public, key)
	}
	return a, nil
}

// constrain permits the hosts, and no other name, address, mailbox or URI.
func constrain(template *x509.Certificate, hosts []string) error {
	for _, host := range hosts {
		if address, err := netip.ParseAddr(host); err == nil {
			template.PermittedIPRanges = append(template.PermittedIPRanges, network(address, address.BitLen()))
		} else if host == "" || host[0] == '.' {
			return fmt.Errorf("%q is not a host", host) // as a constraint, it would permit other hosts
		} else {
			template.PermittedDNSDomains = append(template.PermittedDNSDomains, host)
		}
	}
	// GnuTLS counts IPv4 and IPv6 as two kinds.
	for _, family := range []*net.IPNet{network(netip.IPv4Unspecified(), 0), network(netip.IPv6Unspecified(), 0)} {
		if !slices.ContainsFunc(template.PermittedIPRanges, func(n *net.IPNet) bool { return len(n.IP) == len(family.IP) }) {
			template.ExcludedIPRanges = append(template.ExcludedIPRanges, family)
		}
	}
	if len(template.PermittedDNSDomains) == 0 {
		template.PermittedDNSDomains = []string{noName}
	}
	template.PermittedEmailAddresses, template.PermittedURIDomains = []string{noName}, []string{noName}
	template.PermittedDNSDomainsCritical = true
	return nil
}

func network(address netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(bits, address.BitLen())}
}

// Certificate is what a sandbox must trust. The caller must not change it.
func (a *Authority) Certificate() *x509.Certificate { return a.certificate }

// PEM is the certificate as a file.
func (a *Authority) PEM() []byte { return encodePEM(a.certificate.Raw) }

// Covers reports whether the authority was made for a host.
func (a *Authority) Covers(host string) bool { return slices.Contains(a.hosts, host) }

// Leaf returns the certificate for one of the authority's hosts. It is made once, and lasts as long as the authority.
func (a *Authority) Leaf(host string) (*tls.Certificate, error) {
	if !a.Covers(host) {
		return nil, fmt.Errorf("the container's certificate authority was not made for %s", host)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[host]; leaf != nil {
		return leaf, nil
	}
	leaf, err := a.issue(host)
	if err == nil {
		a.leaves[host] = leaf
	}
	return leaf, err
}

func (a *Authority) issue(host string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	point, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(point)
	template := &x509.Certificate{
		// It has no common name, which holds only 64 characters and which some clients check against the constraints.
		Subject:   pkix.Name{Organization: []string{"Sallyport"}},
		NotBefore: a.certificate.NotBefore, NotAfter: a.certificate.NotAfter,
		SubjectKeyId: id[:20], BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = []net.IP{address.AsSlice()}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := a.sign(template, key.Public())
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}
