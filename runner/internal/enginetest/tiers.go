//go:build !gvisor

package enginetest

import "github.com/sallyport-dev/sallyport/runner"

// Tiers returns the isolation tiers to test. The build tag "gvisor" chooses gVisor instead.
func Tiers() []string { return []string{runner.IsolationContainer} }
