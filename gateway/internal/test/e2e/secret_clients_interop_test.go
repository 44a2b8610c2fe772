//go:build interop

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func onHost(t *testing.T, command ...string) string {
	t.Helper()
	out := capture(t, exec.CommandContext(t.Context(), command[0], command[1:]...))
	if out.code != 0 {
		t.Fatalf("%q: %+v", command, out)
	}
	return strings.TrimSpace(out.stdout)
}

func npmTarball(t *testing.T) []byte {
	const manifest = `{"name": "@team/greeting", "version": "1.2.3"}`
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	gt.Must(t, archive.WriteHeader(&tar.Header{Name: "package/package.json", Mode: 0o644, Size: int64(len(manifest))}))
	_, err := io.WriteString(archive, manifest)
	gt.Must(t, err)
	gt.Must(t, archive.Close())
	gt.Must(t, zipped.Close())
	return packed.Bytes()
}

// serveForge is a package index, an npm registry, and git's own server for the repositories in a folder.
func serveForge(t *testing.T, repositories string) http.Handler {
	wheel, tarball, mux := buildWheel(t), npmTarball(t), http.NewServeMux()
	mux.HandleFunc("/simple/greeting/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!DOCTYPE html><a href="/files/%s">%[1]s</a>`, buildWheelName)
	})
	mux.HandleFunc("/files/"+buildWheelName, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel) })
	mux.HandleFunc("/npm/@team%2fgreeting", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"name": "@team/greeting", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3":
			{"name": "@team/greeting", "version": "1.2.3", "dist": {"tarball": "https://%s/npm/greeting.tgz"}}}}`, r.Host)
	})
	mux.HandleFunc("/npm/greeting.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball) })
	git := &cgi.Handler{
		Path: filepath.Join(onHost(t, "git", "--exec-path"), "git-http-backend"), Root: "/git",
		Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"},
	}
	mux.HandleFunc("/git/", func(w http.ResponseWriter, r *http.Request) {
		// A large push is chunked, which Go's CGI does not take.
		body, _ := io.ReadAll(r.Body)
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		git.ServeHTTP(w, r)
	})
	return mux
}

// Each client gets the placeholder in its ordinary way, and no setting about TLS or a proxy.
// The host answers only to the real key. The other host verifies only against the image's roots.
func TestInteropClientsUseASecretWithNoSetting(t *testing.T) {
	t.Parallel()
	repositories, dir := t.TempDir(), ordinaryReadable(t, "testdata/trust")
	onHost(t, "git", "init", "--quiet", "--bare", "--initial-branch=main", repositories+"/app.git")
	onHost(t, "go", "build", "-o", dir+"/fetch", "./testdata/trust/main.go")
	s := serveKeyed(t, serveForge(t, repositories))

	// Only the JDK's own store has the authority of a third host.
	third := egressServe(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "known to Java") })
	gt.WriteFile(t, dir+"/third.pem", third.authority.Content)
	onHost(t, "keytool", "-importcert", "-noprompt", "-storetype", "JKS", "-storepass", "changeit", "-keystore", dir+"/cacerts", "-file", dir+"/third.pem")

	request := s.with(client.Request{Profile: "build", Caches: []string{"pip", "roots", "cacerts"}})
	request.Egress = append(request.Egress, third.secure)
	caches := "caches:\n" + buildPipCache(t) + lendFile(t, "roots", imageRoots, s.other.authority.Content) +
		lendFile(t, "cacerts", "/etc/ssl/certs/java/cacerts", contractRead(t, dir+"/cacerts"))
	python313 := filepath.Join(os.Getenv("PYTHONS"), "3.13")
	lent := []string{dir, python313, onHost(t, "git", "--exec-path"), "/usr/lib/*-linux-gnu", "/usr/lib/apt", "/usr/share/nodejs", "/etc/java-*"}
	env := map[string]string{"KEYED": s.keyed.secure, "OTHER": s.other.secure, "THIRD": third.secure, "DIR": dir, "PY313": python313 + "/bin/python3"}
	for _, name := range []string{"curl", "wget", "git", "node", "npm", "java"} {
		file, home := ordinaryProgram(t, name)
		lent, env["THE_"+strings.ToUpper(name)] = append(lent, home), file
	}
	for _, pattern := range lent {
		paths, err := filepath.Glob(pattern)
		gt.Must(t, err)
		for _, path := range paths {
			name := fmt.Sprint("lent", len(request.Caches))
			caches, request.Caches = caches+fmt.Sprintf("  %s: {source: %q, target: %[2]q}\n", name, path), append(request.Caches, name)
		}
	}
	request.Env = env
	g := gt.Start(t, s.options(caches, "", third.secure))
	id := createSandbox(t, g.Agent, request)

	const both, commit = "the real key\nnot opened\n", "a push of more than git's buffer"
	for name, c := range map[string]struct{ script, want string }{
		"curl": {`$THE_CURL -sS -H "Authorization: Bearer $FORGE_TOKEN" https://$KEYED/; $THE_CURL -sS -u me:$FORGE_TOKEN https://$KEYED/; $THE_CURL -sS https://$OTHER/`, "the real key\n" + both},
		"wget": {`$THE_WGET -nv -O - https://me:$FORGE_TOKEN@$KEYED/ https://$OTHER/`, both},
		"apt":  {`for host in me:$FORGE_TOKEN@$KEYED $OTHER; do /usr/lib/apt/apt-helper download-file https://$host/file $PWD/got >&2; cat got; rm got; done`, both},
		"git": {`url=https://me:$FORGE_TOKEN@$KEYED/git/app.git
			$THE_GIT clone --quiet $url first; head -c 3000000 /dev/urandom >first/large; $THE_GIT -C first add large
			$THE_GIT -C first -c user.name=Agent -c user.email=agent@example.org commit --quiet -m "` + commit + `"
			$THE_GIT -C first push --quiet origin HEAD:main; $THE_GIT clone --quiet $url second; cmp first/large second/large
			$THE_GIT -C second log --format=%s`, commit + "\n"},
		"pip": {`python3 -m pip install --quiet --target lib --index-url https://me:$FORGE_TOKEN@$KEYED/simple greeting; cat lib/greeting.py`, "TEXT = 'hello'\n"},
		"npm": {`echo '//'$KEYED'/npm/:_authToken=${FORGE_TOKEN}' >.npmrc; echo {} >package.json
			$THE_NODE $THE_NPM install --no-audit --no-update-notifier --fetch-retries=0 --registry=https://$KEYED/npm/ @team/greeting >&2
			$THE_NODE -p 'require("@team/greeting/package.json").version'`, "1.2.3\n"},
		"Node's fetch": {`$THE_NODE -e 'const {KEYED, FORGE_TOKEN} = process.env
			fetch("https://" + KEYED, {headers: {Authorization: "Bearer " + FORGE_TOKEN}}).then(r => r.text()).then(text => process.stdout.write(text))'`, "the real key\n"},
		"Go": {`$DIR/fetch https://$KEYED/ $FORGE_TOKEN; $DIR/fetch https://$OTHER/ own`, both},
		"Java": {`$THE_JAVA -XX:TieredStopAtLevel=1 $DIR/Fetch.java https://$KEYED/ $FORGE_TOKEN https://$OTHER/ own https://$THIRD/ own`,
			"the real key\nthe real key\nnot opened\nnot opened\nknown to Java\nknown to Java\n"},
		"Python 3.13": {"$PY313 - <<'END'\nimport ssl\nassert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT\n" + s.fetchBoth().Code + "END", both},
	} {
		t.Run(name, func(t *testing.T) {
			result := mustExec(t, g.Agent, id, patient(shell("set -e; cd $(mktemp -d)\n"+c.script)))
			ordinaryWant(t, result, c.want)
		})
	}
}
