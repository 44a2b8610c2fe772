//go:build !linux || !(amd64 || arm64)

package guest

import (
	"fmt"
	"os"
)

// Main refuses to run.
func Main([]string) int {
	fmt.Fprintln(os.Stderr, "sallyport-guest: the guest runs only on Linux, on amd64 or arm64")
	return 1
}
