//go:build interop

package e2e

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// serverFolder returns a folder with cert.pem and key.pem for loopback, that certificate, and a free address.
func serverFolder(t *testing.T) (dir string, ca []byte, address string) {
	borrowed := httptest.NewTLSServer(nil)
	defer borrowed.Close()
	dir, ca = t.TempDir(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: borrowed.Certificate().Raw})
	key := auditMust(x509.MarshalPKCS8PrivateKey(borrowed.TLS.Certificates[0].PrivateKey))
	gt.WriteFile(t, dir+"/cert.pem", string(ca))
	gt.WriteFile(t, dir+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return dir, ca, borrowed.Listener.Addr().String()
}

// startServer runs a program until stop is called or the test ends, and waits for it to listen.
func startServer(t *testing.T, dir, address string, command ...string) (stop func()) {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	gt.Must(t, cmd.Start())
	stop = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	t.Cleanup(stop)
	gt.Eventually(t, command[0]+" to listen", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return stop
}

func TestInteropPolicyFromNginx(t *testing.T) {
	t.Parallel()
	signer, token := newBundleSigner(t), "for"+"-nginx"
	www, ca, address := serverFolder(t)
	gt.WriteFile(t, www+"/nginx.conf", fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
http {
	access_log access.log;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	server {
		listen %s ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; root bundles;
		if ($http_authorization != "Bearer %s") { return 401; }
	}
}`, address, token))
	gt.WriteFile(t, www+"/bundles/policy.tar.gz", signer.bundle(t, 1, false))
	stop := startServer(t, www, address, "/usr/sbin/nginx", "-p", www+"/", "-c", "nginx.conf", "-e", "error.log")
	dir := gt.NewState(t, gt.Options{
		Config: "policy: {bundle: 'https://" + address + "/policy.tar.gz', bundle_ca: ca.pem, bundle_token_file: token, bundle_poll: 1s}",
		Files:  map[string]string{"keys/bundle.pub": string(signer.public), "ca.pem": string(ca), "token": "wrong"},
	})
	dockerWantText(t, policyStartError(t, dir), "answered 401")
	gt.WriteFile(t, dir+"/token", token)
	g := serveCold(t, dir)
	if !policyAsk(t, g, "curl").Allow {
		t.Error("the first bundle denies curl")
	}
	gt.Eventually(t, "a poll that downloads nothing", func() bool { return strings.Contains(string(auditMust(os.ReadFile(www+"/access.log"))), `" 304 0 `) })
	gt.WriteFile(t, www+"/bundles/policy.tar.gz", signer.bundle(t, 2, true))
	gt.Eventually(t, "the newer bundle", func() bool { return !policyAsk(t, g, "curl").Allow })
	g.Stop()
	stop()
	g = serveCold(t, dir)
	if reason := policyRejection(t, g, 1); policyAsk(t, g, "curl").Allow || !strings.Contains(reason, "connection refused") {
		t.Errorf("with nginx down it must start with the last good bundle; the log has %s", reason)
	}
}

// It sets the environment, and so does not run in parallel.
func TestInteropPolicyFromDockerRegistry(t *testing.T) {
	dir, ca, address := serverFolder(t)
	password := "for" + "-the-registry"
	gt.WriteFile(t, dir+"/users", string(auditMust(exec.Command("htpasswd", "-nbB", "publisher", password).Output())))
	gt.WriteFile(t, dir+"/config.yml", fmt.Sprintf(`version: 0.1
storage: {filesystem: {rootdirectory: %q}}
http: {addr: %q, tls: {certificate: cert.pem, key: key.pem}}
auth: {htpasswd: {realm: test, path: users}}
`, dir+"/data", address))
	startServer(t, dir, address, "docker-registry", "serve", "config.yml")
	t.Setenv("DOCKER_CONFIG", dir)
	gt.WriteFile(t, dir+"/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, address, base64.StdEncoding.EncodeToString([]byte("publisher:"+password))))
	wantPolicyFromARegistry(t, address, ca)

	gt.WriteFile(t, dir+"/config.json", "{}")
	stranger := gt.NewState(t, gt.Options{Config: "policy: {bundle: 'oci://" + address + "/security/policy:live', bundle_ca: '" + dir + "/cert.pem'}"})
	dockerWantText(t, policyStartError(t, stranger), "answered 401")
}
