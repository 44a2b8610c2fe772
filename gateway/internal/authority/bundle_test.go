package authority

import (
	"bytes"
	"encoding/binary"
	"encoding/pem"
	"math/rand/v2"
	"slices"
	"testing"

	"software.sslmate.com/src/go-pkcs12"
)

func TestBundleKeepsOnlyCertificates(t *testing.T) {
	first, second := newAuthority(t, "a.example.org").PEM(), newAuthority(t, "b.example.org").PEM()
	block := func(kind string, content []byte) []byte {
		return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content})
	}
	der := newAuthority(t, "c.example.org").Certificate().Raw
	var b Bundle
	found := b.AddPEM(slices.Concat(
		[]byte("# a comment\n"), first, block("PRIVATE KEY", der), block("CERTIFICATE", der[:100]), block("CERTIFICATE", nil),
		block("CERTIFICATE", slices.Concat(der, []byte{0})), bytes.ReplaceAll(second, []byte("\n"), []byte("\r\n")), first, first[:200],
	))
	if got := b.PEM(); found != 3 || !bytes.Equal(got, slices.Concat(first, second)) || b.Overflowed {
		t.Errorf("found %d in:\n%s", found, got)
	}
}

func TestBundleIsBounded(t *testing.T) {
	a := newAuthority(t, "a.example.org")
	var b Bundle
	b.AddPEM(a.PEM())
	der := bytes.Clone(a.Certificate().Raw)
	for i := range uint32(3 * maxBundleCertificates) {
		binary.BigEndian.PutUint32(der[len(der)-4:], i)
		b.AddJavaStore(der)
	}
	if !b.Overflowed || len(b.certificates) != maxBundleCertificates || !bytes.HasPrefix(b.PEM(), a.PEM()) {
		t.Errorf("it has %d certificates", len(b.certificates))
	}
}

func TestCertificatesAreFoundAmongAnyBytes(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for range 50 {
		var store, want []byte
		for range 1 + random.Uint64()%5 {
			a, filler := newAuthority(t, "a.example.org"), make([]byte, random.Uint64()%300)
			_, _ = random.Read(filler)
			store, want = slices.Concat(store, filler, a.Certificate().Raw), append(want, a.PEM()...)
		}
		var b, again Bundle
		b.AddJavaStore(store)
		written, err := b.JavaStore()
		must(t, err)
		found := again.AddJavaStore(written)
		decoded, err := pkcs12.DecodeTrustStore(written, "")
		must(t, err)
		if !bytes.Equal(b.PEM(), want) || !bytes.Equal(again.PEM(), want) || len(decoded) != found {
			t.Fatalf("the store %x gave:\n%s", store, b.PEM())
		}
	}
}

func FuzzBundle(f *testing.F) {
	a := newAuthority(f, "a.example.org")
	for _, seed := range [][]byte{a.PEM(), a.Certificate().Raw, []byte("-----BEGIN CERTIFICATE-----\n"), {0x30, 0x82, 0xff, 0xff, 0x30}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		var b, again Bundle
		b.AddPEM(file)
		b.AddJavaStore(file)
		_, err := b.JavaStore()
		must(t, err)
		if again.AddPEM(b.PEM()) != len(b.certificates) || !bytes.Equal(again.PEM(), b.PEM()) || b.size > 2*len(file) {
			t.Errorf("it became:\n%s", b.PEM())
		}
	})
}
