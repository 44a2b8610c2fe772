//go:build cluster

package clustertest

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// serveKeyed starts a host that repeats a key, and answers to no other. It returns the settings that give the gateway that key.
func (s *site) serveKeyed(t testing.TB) string {
	s.key = rand.Text()
	s.write(t, "keys/forge.token", s.key+"\n")
	shell(t, `cd "$SALLYPORT_DIR/keys"
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=upstream \
			-addext subjectAltName=DNS:upstream.test -keyout upstream.key -out upstream.pem`)
	certificate, err := tls.LoadX509KeyPair(filepath.Join(s.dir, "keys/upstream.pem"), filepath.Join(s.dir, "keys/upstream.key"))
	gt.Must(t, err)
	server, name := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		sent := r.Header.Get("Authorization")
		fmt.Fprint(w, sent == "Bearer "+s.key, " ", sent)
	})
	server.TLS, s.keyed = &tls.Config{Certificates: []tls.Certificate{certificate}}, name
	server.StartTLS()
	return fmt.Sprintf("secrets: {forge: {file: keys/forge.token, env: FORGE_TOKEN, hosts: [%q]}}\n", s.keyed)
}

func (s *site) secret(t *testing.T) {
	request := python(fmt.Sprintf(`
import os, urllib.request
print(urllib.request.urlopen(urllib.request.Request("https://%s/", headers={"Authorization": "Bearer " + os.environ["FORGE_TOKEN"]})).read().decode())
print(os.environ["FORGE_TOKEN"], os.environ)`, s.keyed))
	request.Secrets, request.Profile = []string{"forge"}, "standard"
	response, err := s.at(0, s.agent).Run(t.Context(), request)
	printed := stdout(t, response, err)
	if !strings.HasPrefix(printed, "true Bearer ") {
		t.Fatalf("the host did not get the key: %s", printed)
	}
	placeholder := strings.Fields(strings.Split(printed, "\n")[1])[0]

	var logged string
	for ids := []string{response.Decision.ID}; len(ids) > 0; ids = ids[1:] {
		// The list comes first, since reading a record gives it another child.
		children, err := s.at(1, s.auditor).AuditRecords(t.Context(), audit.Filter{Parent: ids[0]})
		gt.Must(t, err)
		for _, child := range children.Records {
			ids = append(ids, child.Leaf.ID)
		}
		record, err := s.at(1, s.auditor).AuditRecord(t.Context(), ids[0])
		gt.Must(t, err)
		logged += fmt.Sprintf("%+v %s\n", record.Leaf, record.Payloads)
	}
	for place, c := range map[string]struct{ content, control string }{
		"the output":         {printed, placeholder},
		"the log":            {logged, placeholder},
		"the Pods":           {shell(t, `kubectl get pods -A -o yaml`), "sallyport-sandboxes"},
		"the operator's log": {shell(t, `kubectl -n sallyport logs -l app.kubernetes.io/name=sallyport --tail -1`), "policy loaded"},
	} {
		if key, control := strings.Contains(c.content, s.key), strings.Contains(c.content, c.control); key || !control {
			t.Errorf("%s: has the key: %t; has %q: %t", place, key, c.control, control)
		}
	}
}
