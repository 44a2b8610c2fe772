//go:build gvisor

package enginetest

import "github.com/sallyport-dev/sallyport/runner"

// Tiers returns the isolation tiers to test. The engine must have gVisor.
func Tiers() []string { return []string{runner.IsolationGVisor} }
