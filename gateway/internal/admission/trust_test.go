package admission

import (
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/authority"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// fileSandbox has files and nothing else. It stands for images that would each take long to build.
type fileSandbox struct {
	runner.Sandbox
	files     map[string][]byte
	putResult error
}

func (s *fileSandbox) Get(_ context.Context, name string) (runner.Entry, io.ReadCloser, error) {
	content, found := s.files[name]
	if !found {
		return runner.Entry{}, nil, fs.ErrNotExist
	}
	return runner.Entry{Size: int64(len(content))}, io.NopCloser(bytes.NewReader(content)), nil
}

func (s *fileSandbox) Put(_ context.Context, entry runner.Entry, content io.Reader) error {
	s.files[entry.Path], _ = io.ReadAll(content)
	return s.putResult
}

func openedContainer(sandbox runner.Sandbox, env ...string) *Container {
	c := &Container{
		Opened: []string{"git.example.org:443", "git.example.org:8443", "[2001:db8::7]:443"}, deadline: time.Now().Add(time.Minute).Truncate(time.Second),
		gate: &Gate{options: Options{Logger: slog.New(slog.DiscardHandler)}}, sandbox: sandbox, settings: signing.Settings{Env: env},
	}
	c.Spec.Container.ShmBytes = 4 << 20
	return c
}

func TestBundleHasTheAuthorityAndTheImagesRoots(t *testing.T) {
	root := func() []byte {
		a, err := authority.New([]string{"root.example.org"}, time.Now().Add(time.Hour))
		if err != nil {
			t.Fatal(err)
		}
		return a.PEM()
	}
	system, company, java := root(), root(), root()
	inStore, _ := pem.Decode(java)
	var gateway authority.Bundle
	if addGatewayRoots(&gateway); len(gateway.PEM()) == 0 {
		t.Fatal("this machine has no roots")
	}
	const debian, alpine = "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem"
	type files = map[string][]byte
	for name, c := range map[string]struct {
		files          files
		env            []string
		want, onlyJava []byte
	}{
		"the system's":        {files: files{debian: system}, want: system},
		"after an empty file": {files: files{debian: nil, alpine: system}, want: system},
		"none":                {files: files{}, want: gateway.PEM()},
		"too large":           {files: files{debian: slices.Concat(system, make([]byte, maxTrustFileBytes))}, want: gateway.PEM()},
		"named by a variable": {files: files{debian: system, "/ca": slices.Concat([]byte("\ufeff"), company, system)}, env: []string{"PIP_CERT=/ca", "SSL_CERT_FILE=/missing"}, want: slices.Concat(system, company)},
		"imported to the JDK": {files: files{debian: system, "/jdk/lib/security/cacerts": inStore.Bytes}, env: []string{"JAVA_HOME=/jdk"}, want: system, onlyJava: java},
	} {
		t.Run(name, func(t *testing.T) {
			container := openedContainer(&fileSandbox{files: c.files}, c.env...)
			if err := container.trustAuthority(t.Context()); err != nil {
				t.Fatal(err)
			}
			own := container.Authority()
			var store authority.Bundle
			store.AddJavaStore(c.files[javaStorePath])
			if want := slices.Concat(own.PEM(), c.want); !bytes.Equal(c.files[bundlePath], want) || !bytes.Equal(store.PEM(), slices.Concat(want, c.onlyJava)) {
				t.Errorf("the bundle has %d bytes and the store %d, want %d and %d more", len(c.files[bundlePath]), len(store.PEM()), len(want), len(c.onlyJava))
			}
			if !own.Covers("git.example.org") || !own.Covers("2001:db8::7") || !own.Certificate().NotAfter.Equal(container.deadline.Add(resultAllowance)) {
				t.Errorf("the authority is for %q until %v", own.Certificate().PermittedDNSDomains, own.Certificate().NotAfter)
			}
		})
	}
}

func TestAContainerThatCannotHoldItsBundleIsRefused(t *testing.T) {
	for _, result := range []error{nil, runner.ErrNoSpace, fs.ErrPermission} {
		c := openedContainer(&fileSandbox{files: map[string][]byte{}, putResult: result})
		if result == nil {
			c.Spec.Container.ShmBytes = nodeProxyRoom
		}
		if err := c.trustAuthority(t.Context()); !problem.Is(err, "shm_too_small") {
			t.Errorf("if a write gives %v: got %v", result, err)
		}
	}
}

func TestAContainerWithNoOpenedHostIsNotTouched(t *testing.T) {
	c := openedContainer(nil) // any call would panic
	c.Opened = nil
	if err := c.trustAuthority(t.Context()); err != nil || c.Authority() != nil {
		t.Errorf("got %v, and the authority %v", err, c.Authority())
	}
}
