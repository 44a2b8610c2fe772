package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Test the set-up, also from inside real sandboxes, and say how to fix it",
		Long: "Doctor checks the engine, keys, file modes, disk, log and policy, then runs probes in each\n" +
			"isolation tier, recorded as system:doctor. It exits with 1 if a check fails; a warning does not.",
		Args: cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
			counts := map[string]int{}
			report, err := local.Doctor(cmd.Context(), func(finding doctor.Finding) {
				if counts[finding.Status]++; !a.json {
					printFinding(cmd.OutOrStdout(), finding)
				}
			})
			return exitUnless(report.OK, 1, a.printResult(cmd, report, err, func(w io.Writer) {
				fmt.Fprintf(w, "\n%d ok, %d with warnings, %d failed\n", counts[doctor.OK], counts[doctor.Warn], counts[doctor.Fail])
			}))
		}),
	}
}

func printFinding(w io.Writer, finding doctor.Finding) {
	fmt.Fprintf(w, "%-4s  %-23s  %s\n", finding.Status, finding.Check, printable(finding.Detail))
	if finding.Mend != "" {
		fmt.Fprintf(w, "      %-23s  to fix: %s\n", "", printable(finding.Mend))
	}
}
