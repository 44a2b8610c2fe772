package authority

import (
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAuthority(t testing.TB, hosts ...string) *Authority {
	t.Helper()
	a, err := New(hosts, time.Now().Add(time.Hour))
	must(t, err)
	return a
}

func verify(a *Authority, leaf *x509.Certificate, options x509.VerifyOptions) error {
	options.Roots = x509.NewCertPool()
	options.Roots.AppendCertsFromPEM(a.PEM())
	_, err := leaf.Verify(options)
	return err
}

func wantInvalid(t *testing.T, err error, reason x509.InvalidReason) {
	t.Helper()
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); !ok || invalid.Reason != reason {
		t.Errorf("got %v, want the reason %d", err, reason)
	}
}

// testHosts has a name that is too long for a common name, and one with no dot.
var testHosts = []string{"git.example.org", strings.Repeat("long.", 20) + "example.org", "forge", "192.0.2.7", "2001:db8::7"}

func TestLeavesVerifyUntilTheAuthorityExpires(t *testing.T) {
	a := newAuthority(t, testHosts...)
	for _, host := range testHosts {
		leaf, err := a.Leaf(host)
		must(t, err)
		must(t, verify(a, leaf.Leaf, x509.VerifyOptions{DNSName: host}))
		wantInvalid(t, verify(a, leaf.Leaf, x509.VerifyOptions{DNSName: host, CurrentTime: time.Now().Add(61 * time.Minute)}), x509.Expired)
		if again, _ := a.Leaf(host); again != leaf {
			t.Errorf("%s got a second certificate", host)
		}
		// Python 3.13 requires these.
		if id := leaf.Leaf.AuthorityKeyId; len(id) == 0 || string(id) != string(a.Certificate().SubjectKeyId) || a.Certificate().KeyUsage != x509.KeyUsageCertSign {
			t.Errorf("%s names the key %x, and the authority has the usage %v", host, id, a.Certificate().KeyUsage)
		}
		if _, unknown := errors.AsType[x509.UnknownAuthorityError](verify(newAuthority(t, host), leaf.Leaf, x509.VerifyOptions{})); !unknown {
			t.Errorf("another container's authority vouches for %s", host)
		}
	}
}

func TestOnlyTheHostsGetALeaf(t *testing.T) {
	a := newAuthority(t, "git.example.org")
	for _, host := range []string{"", "example.org", "a.git.example.org", "git.example.org:443", "192.0.2.7"} {
		if _, err := a.Leaf(host); err == nil || !strings.Contains(err.Error(), "was not made for") {
			t.Errorf("%q: got %v", host, err)
		}
	}
	for _, hosts := range [][]string{nil, {""}, {"git.example.org", ".org"}} {
		if _, err := New(hosts, time.Now().Add(time.Hour)); err == nil {
			t.Errorf("%q got an authority", hosts)
		}
	}
}

// forge signs what Leaf would not, as a holder of the key could.
func forge(t *testing.T, a *Authority, template x509.Certificate) *x509.Certificate {
	template.NotBefore, template.NotAfter = a.certificate.NotBefore, a.certificate.NotAfter
	der, err := a.sign(&template, newAuthority(t, "forge").certificate.PublicKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return leaf
}

func TestTheKeyCannotVouchForAnythingElse(t *testing.T) {
	for _, hosts := range [][]string{{"git.example.org"}, {"192.0.2.7"}, {"2001:db8::7"}, testHosts} {
		a := newAuthority(t, hosts...)
		for name, template := range map[string]x509.Certificate{
			"a sibling":       {DNSNames: []string{"pkg.example.org"}},
			"a parent":        {DNSNames: []string{"example.org"}},
			"a longer label":  {DNSNames: []string{"mygit.example.org"}},
			"an IPv4 address": {IPAddresses: []net.IP{net.ParseIP("192.0.2.8")}},
			"an IPv6 address": {IPAddresses: []net.IP{net.ParseIP("2001:db8::8")}},
			"a mailbox":       {EmailAddresses: []string{"root@git.example.org"}},
			"a URI":           {URIs: []*url.URL{{Scheme: "spiffe", Host: "git.example.org"}}},
		} {
			t.Run(hosts[0]+"/"+name, func(t *testing.T) {
				wantInvalid(t, verify(a, forge(t, a, template), x509.VerifyOptions{}), x509.CANotAuthorizedForThisName)
			})
		}
		signsCode := []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning}
		wantInvalid(t, verify(a, forge(t, a, x509.Certificate{ExtKeyUsage: signsCode}), x509.VerifyOptions{KeyUsages: signsCode}), x509.IncompatibleUsage)
		if c := a.Certificate(); !c.MaxPathLenZero || !c.PermittedDNSDomainsCritical {
			t.Error("the authority may delegate, or a client may ignore its constraints")
		}
	}
}
