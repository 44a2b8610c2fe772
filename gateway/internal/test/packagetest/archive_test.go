//go:build package

package packagetest

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

func TestArchive(t *testing.T) {
	t.Parallel()
	user := shell{t: t, dir: t.TempDir()}
	shell{t: t, dir: checkout}.with("TRIMPATH=false").run("make", "dist", "DIST="+user.dir, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	user.run("sha256sum", "--check", "--strict", "SHA256SUMS")
	archive := only(t, user.dir, "*.tar.gz")
	user.run("tar", "-xzf", archive)
	unpacked := strings.TrimSuffix(archive, ".tar.gz")
	wantStatic(t, filepath.Join(unpacked, "sallyport"))
	wantStatic(t, filepath.Join(unpacked, "sallyport-guest"))
	for _, name := range []string{"LICENSE", "licenses/github.com/open-policy-agent/opa/LICENSE", "completions/sallyport.zsh", "completions/sallyport.fish",
		"docs/systemd/sallyport.service", "docs/kubernetes/kustomization.yaml", "docs/alerts.yml", "docs/deploy/alerts.yml"} {
		only(t, unpacked, name)
	}

	// The manual's commands, into a folder of the test's.
	manual, err := os.ReadFile(filepath.Join(unpacked, "docs", "install.md"))
	must(t, err)
	prefix := t.TempDir()
	script := regexp.MustCompile("(?s)```sh\n(sha256sum .*?)```").FindSubmatch(manual)[1]
	user.run("sh", "-ec", strings.NewReplacer("sudo ", "", "/usr/local", prefix, "linux_amd64", runtime.GOOS+"_"+runtime.GOARCH).Replace(string(script)))
	must(t, os.RemoveAll(unpacked))
	sallyport := filepath.Join(prefix, "bin", "sallyport")
	if version := strings.Fields(user.run(sallyport, "version"))[1]; !strings.HasPrefix(filepath.Base(archive), "sallyport_"+strings.TrimPrefix(version, "v")+"_") {
		t.Errorf("%s holds version %s", archive, version)
	}
	if got := user.run("bash", "-ec", `. "$0"; complete -p sallyport`, only(t, prefix, "share/bash-completion/completions/sallyport")); !strings.Contains(got, "-F") {
		t.Errorf("bash completes with %q", got)
	}
	// With no Go on the path, the guest can only be the archive's.
	firstRun(user.with("PATH="+filepath.Dir(sallyport)), sallyport)
}
