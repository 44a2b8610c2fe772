// Sallyport is a policy-as-code gateway that runs untrusted code in hardened containers.
package main

import (
	"os"

	"github.com/sallyport-dev/sallyport/gateway/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
