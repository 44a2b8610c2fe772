package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/authority"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// maxTrustFileBytes bounds each file that is read from a container, and trustTimeout all the reading and writing.
	maxTrustFileBytes = 1 << 20
	trustTimeout      = 30 * time.Second
)

// systemRootFiles are where Linux distributions, and macOS, keep their roots.
var systemRootFiles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// Authority signs the certificates of the container's opened hosts. It is nil if there are none.
func (c *Container) Authority() *authority.Authority { return c.authority }

// trustAuthority makes the authority of a container that has opened hosts, and writes the files that [trustVariables] name.
func (c *Container) trustAuthority(ctx context.Context) (err error) {
	if len(c.Opened) == 0 {
		return nil
	}
	hosts := make([]string, len(c.Opened))
	for i, pair := range c.Opened {
		hosts[i], _, _ = net.SplitHostPort(pair) // the request's parser made it
	}
	if c.authority, err = authority.New(hosts, c.deadline.Add(resultAllowance)); err != nil {
		return fmt.Errorf("making the container's certificate authority: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, trustTimeout)
	defer cancel()
	files, err := c.trustFiles(ctx)
	if err != nil {
		return err
	}
	// The Node script has its share, and a file takes whole pages.
	need := int64(nodeProxyRoom)
	for _, content := range files {
		need += (int64(len(content))/nodeProxyRoom + 1) * nodeProxyRoom
	}
	if c.Spec.Container.ShmBytes < need {
		return c.errNoRoomForTrust(need)
	}
	for name, content := range files {
		switch err := c.sandbox.Put(ctx, runner.Entry{Path: name, Size: int64(len(content)), Mode: 0o444}, bytes.NewReader(content)); {
		case errors.Is(err, runner.ErrNoSpace), errors.Is(err, fs.ErrPermission):
			return c.errNoRoomForTrust(need).Because(err)
		case err != nil:
			return fmt.Errorf("writing %s: %w", name, err)
		}
	}
	return nil
}

func (c *Container) errNoRoomForTrust(need int64) *problem.Error {
	return problem.New(http.StatusBadRequest, "shm_too_small",
		"the gateway opens TLS to %s, and the certificates for that need %d KiB in a writable /dev/shm; raise shm_size or the memory limit, and mount nothing there",
		c.Opened[0], need>>10).At("/container/shm_size")
}

// trustFiles returns the content of each file, by path. The bundles keep the container's own roots, since they replace them.
func (c *Container) trustFiles(ctx context.Context) (map[string][]byte, error) {
	var bundle authority.Bundle
	bundle.AddPEM(c.authority.PEM())
	image := parseEnvironment(c.settings.Env)
	// With no roots of the image's, the bundle would take away those that pip and others bring.
	if !slices.ContainsFunc(systemRootFiles, func(name string) bool { return bundle.AddPEM(c.readTrustFile(ctx, name)) > 0 }) {
		addGatewayRoots(&bundle)
	}
	for _, name := range slices.Compact(slices.Sorted(maps.Values(imageTrustFiles(image)))) {
		bundle.AddPEM(textfile.Decode(c.readTrustFile(ctx, name)))
	}
	files := map[string][]byte{
		authorityPath: c.authority.PEM(),
		bundlePath:    bundle.PEM(),
		aptConfigPath: fmt.Appendf(nil, "Acquire::https::CaInfo %q;\n", bundlePath),
		wgetrcPath:    fmt.Appendf(c.readTrustFile(ctx, "/etc/wgetrc"), "\nca_certificate = %s\n", bundlePath),
	}
	for _, name := range javaRootFiles(image["JAVA_HOME"]) {
		if bundle.AddJavaStore(c.readTrustFile(ctx, name)) > 0 {
			break
		}
	}
	if bundle.Overflowed {
		c.gate.options.Logger.Warn("a container has more roots than its bundle can hold, so some are left out", "decision", c.ID)
	}
	var err error
	files[javaStorePath], err = bundle.JavaStore()
	return files, err
}

func javaRootFiles(javaHome string) (files []string) {
	if javaHome != "" {
		files = []string{path.Join(javaHome, "lib/security/cacerts"), path.Join(javaHome, "jre/lib/security/cacerts")}
	}
	return append(files, "/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")
}

func addGatewayRoots(bundle *authority.Bundle) {
	for _, name := range systemRootFiles {
		if text, _ := os.ReadFile(name); bundle.AddPEM(text) > 0 { // most do not exist
			return
		}
	}
}

// readTrustFile returns a file of the container's, or nothing. No content refuses a start, or a program could lock its owner out of a workspace.
// If the container has died or the time is up, the next write fails.
func (c *Container) readTrustFile(ctx context.Context, name string) []byte {
	entry, file, err := c.sandbox.Get(ctx, name)
	if err != nil {
		return nil
	}
	defer file.Close()
	if entry.Size > maxTrustFileBytes {
		c.gate.options.Logger.Warn("a container's file of roots is larger than 1 MiB, so it is left out of the bundle", "decision", c.ID, "file", name)
		return nil
	}
	content, err := io.ReadAll(io.LimitReader(file, entry.Size))
	if err != nil {
		return nil
	}
	return content
}
