package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// exitRejected is the exit code of a module that fails its contract.
const exitRejected = 1

type validateFlags struct {
	contract, data, stable string
	list                   bool
}

func (a *app) validateCommand() *cobra.Command {
	var flags validateFlags
	cmd := &cobra.Command{
		Use:   "validate --contract NAME FILE",
		Short: "Check a Python module against a contract; exits 1 when it fails",
		Long: "Check a Python module against one of the gateway's contracts; - reads a file from standard input.\n" +
			"Exits 0 when it passes, 1 when it fails, 126 when policy denies its containers, and 125 on an error.",
		Example: "  sallyport validate --contract retry-policy --stable stable.py candidate.py\n  sallyport validate --list",
		RunE: exitOnError(exitGatewayError, with(a.client, func(cmd *cobra.Command, args []string, gateway *client.Client) error {
			err := a.validate(cmd, gateway, flags, args)
			if problem, ok := errors.AsType[*client.Problem](err); ok {
				return a.refused(cmd, problem, "interrupted; the run is cancelled")
			}
			return err
		})),
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return exit{exitGatewayError, err} })
	cmd.Flags().StringVar(&flags.contract, "contract", "", "the contract's `name`")
	cmd.Flags().StringVar(&flags.data, "data", "", "`file` of records (JSON, JSON lines or CSV) to use in place of the contract's; makes the verdict advisory")
	cmd.Flags().StringVar(&flags.stable, "stable", "", "`file` of the module now in use, for rollback checks and to compare metrics")
	cmd.Flags().BoolVar(&flags.list, "list", false, "list the contracts and what they require")
	return cmd
}

func (a *app) validate(cmd *cobra.Command, gateway *client.Client, flags validateFlags, args []string) error {
	if flags == (validateFlags{list: true}) && len(args) == 0 {
		contracts, err := gateway.Contracts(cmd.Context())
		return a.printResult(cmd, client.ContractList{Contracts: contracts}, err, func(w io.Writer) { printContracts(w, contracts) })
	}
	if flags.list || flags.contract == "" || len(args) != 1 {
		return errors.New("give --contract NAME and one file, or --list alone to see the contracts")
	}
	request, err := flags.request(cmd, args[0])
	if err != nil {
		return err
	}
	verdict, err := gateway.Validate(cmd.Context(), request)
	return exitUnless(verdict.Pass, exitRejected, a.printResult(cmd, verdict, err, func(w io.Writer) { printValidation(w, verdict) }))
}

func (f validateFlags) request(cmd *cobra.Command, file string) (request client.ValidationRequest, err error) {
	if files := []string{file, f.stable, f.data}; len(slices.DeleteFunc(files, func(name string) bool { return name != "-" })) > 1 {
		return request, errors.New("only one file can come from standard input")
	}
	request.Contract = f.contract
	if request.Code, err = readUTF8File(cmd, file); err != nil {
		return request, err
	}
	if cmd.Flags().Changed("stable") {
		if request.Stable, err = readUTF8File(cmd, f.stable); err != nil {
			return request, err
		}
	}
	if !cmd.Flags().Changed("data") {
		return request, nil
	}
	text, err := readUTF8File(cmd, f.data)
	if err == nil {
		request.Data, err = json.Marshal(text)
	}
	return request, err
}

// readUTF8File reads a file that must arrive byte for byte, since its hash is recorded.
func readUTF8File(cmd *cobra.Command, name string) (string, error) {
	content, err := readInput(cmd, name)
	switch {
	case err != nil:
		return "", err
	case len(content) == 0:
		return "", fmt.Errorf("%s is empty", name)
	case !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0:
		return "", fmt.Errorf("%s is not UTF-8 text; save it as that", name)
	}
	return string(content), nil
}

func printValidation(w io.Writer, verdict client.Validation) {
	word := "failed"
	if verdict.Pass {
		word = "passed"
	}
	fmt.Fprintf(w, "%s: contract %s, validation %s\n", word, printable(verdict.Contract), printable(verdict.ID))
	if verdict.Advisory {
		fmt.Fprintln(w, "advisory: the data was yours, and not the contract's")
	}
	for _, check := range verdict.Checks {
		name := check.Name
		if check.Detail != "" {
			name += ": " + check.Detail
		}
		fmt.Fprintf(w, "  %s\t%s\t%s\n", printable(check.Status), printable(check.Stage), printable(name))
	}
	if len(verdict.Metrics) > 0 {
		fmt.Fprintln(w, "\nMETRIC\tCANDIDATE\tSTABLE")
	}
	for _, metric := range verdict.Metrics {
		fmt.Fprintf(w, "%s\t%s\t%s\n", printable(metric.Name), metricText(metric.Candidate), metricText(metric.Stable))
	}
}

func metricText(value *float64) string {
	if value == nil {
		return "-"
	}
	return strconv.FormatFloat(math.Round(*value*1e5)/1e5, 'f', -1, 64)
}

func printContracts(w io.Writer, contracts []client.Contract) {
	for _, contract := range contracts {
		fmt.Fprintln(w, printable(strings.TrimSuffix(contract.Name+": "+contract.Description, ": ")))
		for _, function := range contract.Functions {
			fmt.Fprintf(w, "  %s\n", printable(function))
		}
		if len(contract.Fields) > 0 {
			fmt.Fprintf(w, "  data: %s\n", printable(strings.Join(contract.Fields, ", ")))
		}
	}
}
