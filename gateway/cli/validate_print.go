package cli

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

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
