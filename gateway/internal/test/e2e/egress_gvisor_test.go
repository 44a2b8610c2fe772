//go:build gvisor

package e2e

import (
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestGVisorEgressThroughTheTunnel(t *testing.T) {
	t.Parallel()
	egressThroughTheTunnel(t, gt.Start, "gvisor")
}
