//go:build gvisor

package e2e

import (
	"slices"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestGVisorIsProvedByDoctor(t *testing.T) {
	checks := doctorRun(t, gatewaytest.NewState(t, gatewaytest.Options{
		Files: map[string]string{"policies/data.yaml": "defaults: {isolation: gvisor}\n"}}))
	doctorWantFailed(t, checks)
	doctorWantProved(t, checks, "gvisor")
	if !slices.Contains(checks["ok"], "container") {
		t.Error("the weaker tier was not reported as closed")
	}
}
