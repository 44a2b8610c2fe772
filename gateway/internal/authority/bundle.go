package authority

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"strconv"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
	"software.sslmate.com/src/go-pkcs12"
)

// The bounds of a bundle. Those of Linux distributions have about 150 certificates, in 160 KiB.
const (
	maxBundleBytes        = 1 << 20
	maxBundleCertificates = 1000
)

// Bundle is a list of certificates for a sandbox to trust, each once. The zero value is empty.
//
// What is added may be hostile. It is only copied, never trusted here or parsed in depth, and takes time linear in its size.
type Bundle struct {
	certificates [][]byte
	seen         map[string]bool
	size         int
	// Overflowed says that a certificate was left out for lack of room.
	Overflowed bool
}

// AddPEM adds the certificates of a PEM file, and returns how many it holds. Anything else in it is left out.
func (b *Bundle) AddPEM(text []byte) (found int) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" && len(block.Bytes) > 0 && certificateSize(block.Bytes) == len(block.Bytes) {
			b.add(block.Bytes)
			found++
		}
	}
	return found
}

// AddJavaStore adds the certificates of a JDK's cacerts file, and returns how many it holds. Both of its formats,
// JKS and PKCS #12 without a password, hold them in the clear, so they are found by their outline.
// Nothing is decrypted, since a file would choose how much work that takes.
func (b *Bundle) AddJavaStore(store []byte) (found int) {
	for len(store) > 0 {
		size := certificateSize(store)
		if size > 0 {
			b.add(store[:size])
			found++
		}
		store = store[max(size, 1):]
	}
	return found
}

// certificateSize returns the size of the certificate that data begins with, or 0.
// It does not use crypto/x509, which refuses some old roots that other programs accept.
func certificateSize(data []byte) int {
	rest := cryptobyte.String(data)
	var whole, signed cryptobyte.String
	ok := rest.ReadASN1(&whole, asn1.SEQUENCE) && whole.ReadASN1(&signed, asn1.SEQUENCE) &&
		whole.SkipASN1(asn1.SEQUENCE) && whole.SkipASN1(asn1.BIT_STRING) && whole.Empty() &&
		signed.SkipOptionalASN1(asn1.Tag(0).ContextSpecific().Constructed()) && signed.SkipASN1(asn1.INTEGER)
	// The algorithm, the issuer, the validity, the subject and the key.
	for range 5 {
		ok = ok && signed.SkipASN1(asn1.SEQUENCE)
	}
	if !ok {
		return 0
	}
	return len(data) - len(rest)
}

func (b *Bundle) add(der []byte) {
	switch {
	case b.seen[string(der)]:
	case b.size+len(der) > maxBundleBytes || len(b.certificates) == maxBundleCertificates:
		b.Overflowed = true
	default:
		if b.seen == nil {
			b.seen = map[string]bool{}
		}
		b.seen[string(der)], b.size = true, b.size+len(der)
		b.certificates = append(b.certificates, bytes.Clone(der))
	}
}

// PEM returns the bundle as most programs read it.
func (b *Bundle) PEM() (text []byte) {
	for _, der := range b.certificates {
		text = append(text, encodePEM(der)...)
	}
	return text
}

// JavaStore returns the bundle as a trust store that a JVM opens with any password, or none.
func (b *Bundle) JavaStore() ([]byte, error) {
	entries := make([]pkcs12.TrustStoreEntry, len(b.certificates))
	for i, der := range b.certificates {
		entries[i] = pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: der}, FriendlyName: "root-" + strconv.Itoa(i)}
	}
	return pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
}

func encodePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
