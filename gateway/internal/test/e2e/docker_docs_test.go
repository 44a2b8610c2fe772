package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestDockerManualsExampleRuns(t *testing.T) {
	t.Parallel()
	script := strings.ReplaceAll(docExample(t, "docker.md", "sh", "docker-proxy"), "/tmp/agent", filepath.Dir(dockerSocketPath(t)))
	// If a step fails, the proxy must not outlive the test.
	runExample(t, gt.Start(t, gt.Options{}), "42\n", "sh", "-ec", "trap 'kill $! || true' EXIT\n"+script)
}
