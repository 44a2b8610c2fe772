//go:build interop

package e2e

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func portOf(pair string) string { return pair[strings.LastIndex(pair, ":")+1:] }

// startTinyproxy starts a proxy that wants a password, and connects only to the ports of some hosts. It returns its address and its log's file.
func startTinyproxy(t *testing.T, password string, hosts ...string) (address, log string) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	gt.Must(t, err)
	address = free.Addr().String()
	gt.Must(t, free.Close())
	dir := t.TempDir()
	settings := fmt.Sprintf("Listen 127.0.0.1\nPort %s\nTimeout 120\nLogLevel Connect\nLogFile %q\nBasicAuth gateway %s\n", portOf(address), dir+"/log", password)
	for _, host := range hosts {
		settings += "ConnectPort " + portOf(host) + "\n"
	}
	gt.WriteFile(t, dir+"/settings", settings)
	cmd := exec.CommandContext(t.Context(), "tinyproxy", "-d", "-c", dir+"/settings")
	gt.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed
	gt.Eventually(t, "tinyproxy to listen", func() bool {
		text, _ := os.ReadFile(dir + "/log")
		return strings.Contains(string(text), "Initializing tinyproxy")
	})
	return address, dir + "/log"
}

func TestInteropEveryKindOfConnectionGoesThroughTheCompanyProxy(t *testing.T) {
	t.Parallel()
	s, password := serveKeyed(t, nil), rand.Text()
	proxied := []string{s.keyed.secure, s.other.secure, s.other.plain}
	address, log := startTinyproxy(t, password, proxied...)
	options := s.options("", "", s.other.plain, s.keyed.plain)
	settings := strings.NewReplacer("egress:\n", "", "proxy.example.org:3128", address).Replace(docExample(t, "egress.md", "yaml", "no_proxy:"))
	direct := strings.Replace(options.Config, "  ca: keys/company-ca.pem\n", "", 1)
	options.Config, options.Files["keys/proxy.credentials"] = direct+settings, "gateway:expired\n"
	g := gt.Start(t, options)

	request := s.with(client.Request{Profile: "standard", Files: []client.File{s.other.authority}})
	request.Egress = append(request.Egress, s.other.plain, s.keyed.plain)
	b := newBox(t, g.Agent, request)
	// fetch returns an answer, whatever its status.
	fetch := func(url string) string {
		return b.exec(patient(python(fmt.Sprintf(`import os, ssl, urllib.request
url, context = %q, ssl.create_default_context()
context.load_verify_locations("ca.pem")
headers = {"Authorization": "Bearer " + os.environ["FORGE_TOKEN"]} if url.endswith(%q) else {}
try:
    print(urllib.request.urlopen(urllib.request.Request(url, headers=headers), context=context).read().decode(), end="")
except urllib.error.HTTPError as error:
    print(error.code, error.reason, error.read().decode())
except OSError as error:
    print(error)
`, url, s.keyed.secure)))).Result.Stdout
	}
	want := func(url, text string) {
		t.Helper()
		if got := fetch(url); !strings.Contains(got, text) {
			t.Errorf("%s: got %q, want %q", url, got, text)
		}
	}
	want("http://"+s.other.plain, "did not accept the gateway's credentials")
	want("https://"+s.keyed.secure, "did not accept the gateway's credentials")
	want("https://"+s.other.secure, "TLSV1_ALERT_INTERNAL_ERROR")

	gt.WriteFile(t, filepath.Join(g.Dir, "keys/proxy.credentials"), "gateway:"+password+"\n")
	want("http://"+s.other.plain, "not opened")
	want("https://"+s.keyed.secure, "the real key")
	want("https://"+s.other.secure, "not opened")
	want("http://"+s.keyed.plain, "refused a tunnel to 127.0.0.1:"+portOf(s.keyed.plain)+" (403)")

	gt.WriteFile(t, filepath.Join(g.Dir, "config.yaml"), strings.Replace(contractRead(t, filepath.Join(g.Dir, "config.yaml")), "no_proxy: [", `no_proxy: ["`+s.keyed.plain+`", `, 1))
	gt.Eventually(t, "no_proxy to reload", func() bool { return strings.Contains(fetch("http://"+s.keyed.plain), "no key") })

	var asked, addresses []string
	for _, match := range regexp.MustCompile(`Request \(file descriptor \d+\): (\S+ \S+)`).FindAllStringSubmatch(contractRead(t, log), -1) {
		asked = append(asked, match[1])
	}
	for _, host := range append(proxied, s.keyed.plain) {
		addresses = append(addresses, "CONNECT 127.0.0.1:"+portOf(host))
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(addresses)), slices.Compact(slices.Sorted(slices.Values(asked)))); diff != "" {
		t.Errorf("what the proxy was asked (-want +got):\n%s", diff)
	}

	g.Stop()
	said := g.OperatorLog()
	for _, record := range g.Records(audit.Filter{}) {
		said += fmt.Sprintf("%+v %s\n", record.Leaf, record.Payloads)
	}
	(&keyedSite{key: password}).wantNoTrace(t, "the logs", said, "egress_proxy_credentials")
}
