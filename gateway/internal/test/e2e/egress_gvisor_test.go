//go:build gvisor

package e2e

import "testing"

func TestGVisorEgressThroughTheTunnel(t *testing.T) {
	t.Parallel()
	egressThroughTheTunnel(t, "gvisor")
}
