package replica

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"
)

// mutualTLS returns the settings for both ends of a connection between replicas. Their
// CA's key is derived from the seed, so each can issue its own certificate and nobody else can.
func mutualTLS(seed []byte, name string) (*tls.Config, error) {
	// The certificates live as long as the log's key, whatever the clocks say.
	from, until := time.Unix(0, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	authorityKey := ed25519.NewKeyFromSeed(seed)
	issue := func(template, parent *x509.Certificate, public any) (*x509.Certificate, error) {
		template.NotBefore, template.NotAfter = from, until
		der, err := x509.CreateCertificate(rand.Reader, template, parent, public, authorityKey)
		if err != nil {
			return nil, err
		}
		return x509.ParseCertificate(der)
	}
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "Sallyport replicas"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	authority, err := issue(root, root, authorityKey.Public())
	if err != nil {
		return nil, err
	}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	own, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, authority, public)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(authority)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{own.Raw}, PrivateKey: private}},
		RootCAs:      trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
		MinVersion: tls.VersionTLS13, NextProtos: []string{"http/1.1"},
	}, nil
}
