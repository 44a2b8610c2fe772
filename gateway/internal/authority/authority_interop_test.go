//go:build interop

package authority

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestInteropOpenSSLAndGnuTLSAcceptTheHostsAndNoOthers(t *testing.T) {
	subject := pkix.Name{Organization: []string{"other"}}
	for _, hosts := range [][]string{{"git.example.org"}, {"192.0.2.7"}, {"2001:db8::7"}, testHosts} {
		a, dir := newAuthority(t, hosts...), t.TempDir()
		check := func(leaf *x509.Certificate, host string, accepted bool) {
			must(t, os.WriteFile(filepath.Join(dir, "ca.pem"), a.PEM(), 0o600))
			must(t, os.WriteFile(filepath.Join(dir, "leaf.pem"), encodePEM(leaf.Raw), 0o600))
			flag := "-verify_hostname"
			if net.ParseIP(host) != nil {
				flag = "-verify_ip"
			}
			for refusal, cmd := range map[string]*exec.Cmd{
				"subtree violation":   exec.Command("openssl", "verify", "-x509_strict", "-purpose", "sslserver", flag, host, "-CAfile", "ca.pem", "leaf.pem"),
				"signer's constraint": exec.Command("certtool", "--verify", "--verify-purpose=1.3.6.1.5.5.7.3.1", "--verify-hostname", host, "--load-ca-certificate", "ca.pem", "--infile", "leaf.pem"),
			} {
				cmd.Dir = dir
				if out, err := cmd.CombinedOutput(); (err == nil) != accepted || !accepted && !strings.Contains(string(out), refusal) {
					t.Errorf("%s, under an authority for %q: %v\n%s", cmd, hosts, err, out)
				}
			}
		}
		for _, host := range hosts {
			leaf, err := a.Leaf(host)
			must(t, err)
			check(leaf.Leaf, host, true)
		}
		check(forge(t, a, x509.Certificate{Subject: subject, DNSNames: []string{"pkg.example.org"}}), "pkg.example.org", false)
		for _, address := range []string{"192.0.2.8", "2001:db8::8"} {
			check(forge(t, a, x509.Certificate{Subject: subject, IPAddresses: []net.IP{net.ParseIP(address)}}), address, false)
		}
	}
}
