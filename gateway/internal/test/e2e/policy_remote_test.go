package e2e

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

// bundleSigner makes bundles that deny curl, or that do not.
type bundleSigner struct{ private, public []byte }

func newBundleSigner(t *testing.T) (s bundleSigner) {
	var err error
	s.private, s.public, err = site.NewBundleKey()
	gt.Must(t, err)
	return s
}

func (s bundleSigner) bundle(t *testing.T, serial int64, strict bool) string {
	dir := t.TempDir()
	if strict {
		gt.WriteFile(t, dir+"/no_curl.rego", policyNoCurl)
	}
	return string(auditMust(site.Bundle(auditMust(site.Load(dir)), serial, s.private)))
}

func policyEvents(g *gt.Gateway) (actions []string) {
	for _, record := range g.Records(audit.Filter{Kind: audit.KindPolicy, Oldest: true}) {
		actions = append(actions, record.Leaf.Action)
	}
	return actions
}

func TestPolicyFromABundleServer(t *testing.T) {
	t.Parallel()
	const broken = `sallyport_reload_broken{source="policy"}`
	signer, secret := newBundleSigner(t), "not"+"-for-"+"the-log"
	var served atomic.Value // "" is an outage
	var polls atomic.Int64
	served.Store("")
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer polls.Add(1)
		if archive := served.Load().(string); archive == "" || r.Header.Get("Authorization") != "Bearer "+secret {
			http.Error(w, r.Header.Get("Authorization"), http.StatusBadGateway)
		} else {
			w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(archive))))
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(archive))
		}
	}))
	t.Cleanup(server.Close)
	dir := gt.NewState(t, gt.Options{
		Config: strings.NewReplacer("https://bundles.example.com/sallyport.tar.gz", server.URL+"/b?sig="+secret, "30s", "1s").Replace(docExample(t, "policy.md", "yaml", "bundle_token_file")),
		Files: map[string]string{
			"keys/bundle.pub": string(signer.public), "keys/bundles.token": secret,
			"keys/company-ca.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		},
	})
	dockerWantText(t, policyStartError(t, dir), "answered 502", "no last good bundle")

	old := signer.bundle(t, 10, false)
	served.Store(old)
	gt.WriteFile(t, dir+"/curl.json", `{"command": ["curl"]}`)
	policyWant(t, policyCommand(t, dir, "eval", dir+"/curl.json"), 0, "")
	g := serveCold(t, dir)
	served.Store(signer.bundle(t, 11, true))
	gt.Eventually(t, "the newer bundle", func() bool { return !policyAsk(t, g, "curl").Allow })
	for n, bad := range [][2]string{{newBundleSigner(t).bundle(t, 12, false), "no valid signature"}, {old, "older than one that was in force"}, {"", "answered 502"}} {
		served.Store(bad[0])
		dockerWantText(t, policyRejection(t, g, n+1), bad[1])
	}
	seen := polls.Load()
	gt.Eventually(t, "more polls", func() bool { return polls.Load() >= seen+2 })
	if diff := cmp.Diff([]string{"activate", "activate", "reject", "reject", "reject"}, policyEvents(g)); diff != "" || policyAsk(t, g, "curl").Allow || g.Metric(broken) != 1 {
		t.Errorf("the last good bundle is not in force, or the failure is not counted, or the records differ: %s", diff)
	}
	operatorLog := g.OperatorLog()
	g.Stop()

	// With the server down, the gateway and the local commands have the copy.
	policyWant(t, policyCommand(t, dir, "eval", dir+"/curl.json"), 126, "curl is not allowed")
	g = serveCold(t, dir)
	if policyAsk(t, g, "curl").Allow {
		t.Error("it did not start with the last good bundle")
	}
	gt.Eventually(t, "the outage to be counted", func() bool { return g.Metric(broken) == 1 })
	served.Store(signer.bundle(t, 11, true))
	gt.Eventually(t, "the outage to end", func() bool { return g.Metric(broken) == 0 })
	for _, record := range g.Records(audit.Filter{}) {
		operatorLog += string(record.Payloads[audit.PayloadDetail])
	}
	if strings.Contains(operatorLog+g.OperatorLog(), secret) {
		t.Error("the token or the URL's query was written down")
	}
	g.Stop()

	served.Store("")
	for copied, want := range map[string]string{old: "older than one that was in force", newBundleSigner(t).bundle(t, 12, false): "no valid signature"} {
		gt.WriteFile(t, dir+"/last-bundle.tar.gz", copied)
		dockerWantText(t, policyStartError(t, dir), want)
	}
}

// wantPolicyFromARegistry publishes with the manual's commands, and has a gateway follow the tag.
func wantPolicyFromARegistry(t *testing.T, host string, ca []byte) {
	t.Helper()
	signer := newBundleSigner(t)
	dir := gt.NewState(t, gt.Options{
		Config: "policy: {bundle: 'oci://" + host + "/security/policy:live', bundle_ca: ca.pem, bundle_poll: 1s}",
		Files:  map[string]string{"keys/bundle.pub": string(signer.public), "ca.pem": string(ca)},
	})
	sh := auditShell{t: t, dir: t.TempDir(), env: append(os.Environ(), "SALLYPORT_DIR="+dir, "PATH="+filepath.Dir(gt.Binary(t))+":"+os.Getenv("PATH"))}
	for name, content := range map[string]string{"bundle.key": string(signer.private), "company-ca.pem": string(ca), "policies/data.yaml": "{}"} {
		gt.WriteFile(t, sh.dir+"/"+name, content)
	}
	publish := strings.ReplaceAll(docExample(t, "policy.md", "sh", "policy push"), "registry.example.com", host)
	sh.want(publish, 0, "pushed oci://"+host+"/security/policy@sha256:")
	sh.want("sallyport policy push bundle.key oci://"+host+"/security/policy:live", 1, "not a signed bundle")
	sh.want("sallyport policy bundle policies --out unsigned; sallyport policy push unsigned oci://"+host+"/security/policy:live", 1, "not a signed bundle")
	g := serveCold(t, dir)
	if !policyAsk(t, g, "curl").Allow {
		t.Error("the first bundle denies curl")
	}
	gt.WriteFile(t, sh.dir+"/policies/no_curl.rego", policyNoCurl)
	sh.want(publish, 0)
	gt.Eventually(t, "the newer bundle", func() bool { return !policyAsk(t, g, "curl").Allow })
}

func TestPolicyFromARegistry(t *testing.T) {
	t.Parallel()
	registry := signingtest.NewRegistry(t, signingtest.Options{TLS: true})
	wantPolicyFromARegistry(t, registry.Host, registry.CA)
}

func TestPolicyShadowFollowsTheConfiguration(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"one/no_curl.rego": policyNoCurl, "two/data.yaml": "{}"}})
	base, want := string(auditMust(os.ReadFile(g.Dir+"/config.yaml"))), []string{"activate"}
	change := func(file, content, event string) {
		t.Helper()
		gt.WriteFile(t, g.Dir+"/"+file, content)
		// The metric moves after the change has taken effect.
		want = append(want, event)
		gt.Eventually(t, "the event "+event, func() bool {
			return int(g.Metric(`sallyport_reloads_total{result="ok",source="shadow"}`)+g.Metric(`sallyport_reloads_total{result="failed",source="shadow"}`)) == len(want)-1
		})
	}
	var disagreed []string
	ask := func(program string, disagrees bool) {
		t.Helper()
		if d := policyAsk(t, g, program); disagrees {
			disagreed = append(disagreed, d.ID)
			gt.Eventually(t, "a disagreement about "+program, func() bool { return len(g.Records(audit.Filter{Kind: audit.KindShadow, Parent: d.ID})) == 1 })
		}
	}
	ask("curl", false)
	change("config.yaml", base+"\npolicy: {shadow: one}", "shadow")
	ask("curl", true)
	gt.WriteFile(t, g.Dir+"/config.yaml", base+"\npolicy: {shadow: two}\nunknown: 1")
	gt.Eventually(t, "the rejection", func() bool { return g.Metric(`sallyport_reload_broken{source="config"}`) == 1 })
	ask("curl", true)
	change("config.yaml", base+"\npolicy: {shadow: missing}", "reject")
	ask("curl", true)
	change("config.yaml", base+"\npolicy: {shadow: two}", "shadow")
	ask("curl", false)
	change("two/no_wget.rego", strings.ReplaceAll(policyNoCurl, "curl", "wget"), "shadow")
	ask("wget", true)
	change("config.yaml", base, "shadow_off")
	ask("wget", false)
	g.Stop() // which waits for the shadow's verdicts
	if diff := cmp.Diff(want, policyEvents(g)); diff != "" || len(g.Records(audit.Filter{Kind: audit.KindShadow})) != len(disagreed) {
		t.Errorf("a shadow that was gone has disagreed, or the records differ: %s", diff)
	}
}
