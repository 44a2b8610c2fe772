package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// maxRequestBytes is the gateway's bound on a request. Reading stops there, so a huge or endless file fails at once.
const maxRequestBytes = 1 << 20

var errInputTooLarge = errors.New("larger than 1 MiB, the most that a request can hold")

func (a *app) checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check REQUEST.json",
		Short: "Check a request against policy and record the decision, without running it; exits 126 when denied",
		Long:  "Check a request against policy and record the decision, without running it. The file holds the body of POST /v1/runs;\n- reads it from standard input. Exits 0 when allowed, 126 when denied, and 125 on an error.",
		Args:  cobra.ExactArgs(1),
		RunE: exitOnError(exitGatewayError, func(cmd *cobra.Command, args []string) error {
			body, err := readInput(cmd, args[0])
			if err != nil {
				return err
			}
			gateway, err := a.client()
			if err != nil {
				return err
			}
			decision, err := gateway.CheckJSON(cmd.Context(), textfile.Decode(body))
			err = a.printResult(cmd, client.Response{Decision: decision}, err, func(w io.Writer) { printDecision(w, decision) })
			return exitUnless(decision.Allow, exitDenied, err)
		}),
	}
}

// readInput reads a file that goes into a request, or standard input for "-".
func readInput(cmd *cobra.Command, name string) ([]byte, error) {
	source := cmd.InOrStdin()
	if name == "-" {
		name = "standard input"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(source, maxRequestBytes+1))
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return nil, fmt.Errorf("interrupted while reading %s", name)
	case err := <-done:
		if len(data) > maxRequestBytes {
			return nil, fmt.Errorf("%s is %w", name, errInputTooLarge)
		}
		return data, err
	}
}
