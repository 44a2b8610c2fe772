package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
)

func (a *app) policyCommand() *cobra.Command {
	return group("policy", "Write, test, replay and bundle policy; none of this needs Docker",
		a.policyInitCommand(), a.policyCheckCommand(), a.policyTestCommand(),
		a.policyEvalCommand(), a.policyReplayCommand(), a.policyBundleCommand(), a.policyPushCommand(),
	)
}

// policyState is the state folder if there is one, and the defaults if not.
func (a *app) policyState() (*admin.Admin, error) {
	if a.dir != "" {
		return a.state()
	}
	dir, err := a.stateDir()
	if err != nil {
		return nil, err
	}
	return admin.OpenForPolicy(dir, a.logger())
}

// onFolder makes the body of a command whose one optional argument is a policy folder.
func (a *app) onFolder(run func(*cobra.Command, []string, *admin.Admin) error) runFunc {
	return a.refuseURL("a folder", with(a.policyState, run))
}

const policyDirHelp = "DIR is a policy folder; the default is policies/ in the state folder."

func (a *app) policyInitCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write a rule to start from, with a Rego test and request cases",
		Long:  "Write a rule to start from, with a Rego test and request cases.\n" + policyDirHelp + " There the new rule only warns.",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onFolder(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			files, err := local.ScaffoldPolicy(optional(args), name)
			return a.printResult(cmd, map[string]any{"files": files}, err, func(w io.Writer) {
				for _, file := range files {
					fmt.Fprintln(w, "wrote", printable(file))
				}
			})
		}),
	}
	cmd.Flags().StringVar(&name, "name", "no_curl", "the rule's name; its id is site.NAME")
	return cmd
}

func (a *app) policyCheckCommand() *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "check [DIR]",
		Short: "Compile rules, data and tests strictly; fails on an expired exception too",
		Long: "Compile rules, data and tests strictly, as a gateway would. Fails on an expired exception too.\n" +
			"Warns of a rule that is never evaluated, and of a policy that would stop the warm pool or doctor.\n" + policyDirHelp,
		Args: cobra.MaximumNArgs(1),
		RunE: a.onFolder(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			check, err := local.CheckPolicy(cmd.Context(), optional(args), time.Now())
			if err != nil {
				return a.policyFailure(cmd, err)
			}
			var failures []error
			for _, e := range check.Expired {
				failures = append(failures, fmt.Errorf("the exception %s to %s expired at %s and no longer applies; remove it, or have it renewed", e.ID, e.Rule, e.Expires))
			}
			if strict && len(check.Warnings) > 0 {
				failures = append(failures, errors.New("there are warnings, and --strict is set"))
			}
			return errors.Join(append(failures, a.print(cmd, check, func(w io.Writer) {
				for _, warning := range check.Warnings {
					fmt.Fprintln(w, "warning:", printable(warning))
				}
				fmt.Fprintln(w, "compiles as", check.Policy)
			}))...)
		}),
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on a warning too")
	return cmd
}

// policyFailure gives a reader of --json the reason why a folder does not load.
func (a *app) policyFailure(cmd *cobra.Command, err error) error {
	return errors.Join(err, a.print(cmd, map[string]string{"error": err.Error()}, func(io.Writer) {}))
}

func (a *app) policyTestCommand() *cobra.Command {
	var minCoverage float64
	cmd := &cobra.Command{
		Use:   "test [DIR]",
		Short: "Run Rego tests (NAME_test.rego) and request cases (NAME_test.yaml), with coverage",
		Long:  "Run Rego tests (NAME_test.rego) and request cases (NAME_test.yaml), with coverage.\n" + policyDirHelp,
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onFolder(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			tests, err := local.TestPolicy(cmd.Context(), optional(args), time.Now())
			if err != nil {
				return a.policyFailure(cmd, err)
			}
			switch err := a.print(cmd, tests, func(w io.Writer) { printPolicyTests(w, tests) }); {
			case err != nil:
				return err
			case len(tests.Results) == 0:
				return errors.New(`there are no tests; they go in NAME_test.rego or NAME_test.yaml, and "sallyport policy init" writes examples`)
			case tests.Failed > 0:
				return exit{code: 1}
			case tests.Coverage.Percent < minCoverage:
				return fmt.Errorf("coverage is below %g%%; test the lines listed", minCoverage)
			}
			return nil
		}),
	}
	cmd.Flags().Float64Var(&minCoverage, "min-coverage", 0, "fail if less than this percentage of the site's Rego is covered")
	return cmd
}

func printPolicyTests(w io.Writer, tests admin.PolicyTests) {
	for _, result := range tests.Results {
		verdict := "FAIL"
		if result.Passed {
			verdict = "ok"
		}
		fmt.Fprintf(w, "%s\t%s:%d\t%s\n", verdict, printable(result.File), result.Line, printable(result.Name))
		for line := range strings.Lines(printableLines(result.Detail)) {
			fmt.Fprintf(w, "\t\t  %s\n", strings.TrimSuffix(line, "\n"))
		}
	}
	fmt.Fprintf(w, "%d passed, %d failed; coverage %.1f%%\n", len(tests.Results)-tests.Failed, tests.Failed, tests.Coverage.Percent)
	for _, file := range slices.Sorted(maps.Keys(tests.Coverage.Missed)) {
		fmt.Fprintf(w, "not covered: %s, lines %v\n", printable(file), tests.Coverage.Missed[file])
	}
}

func (a *app) policyBundleCommand() *cobra.Command {
	var o admin.BundleOptions
	cmd := &cobra.Command{
		Use:   "bundle [DIR] --out FILE",
		Short: "Write the built-in and site rules and data as an OPA bundle",
		Long:  "Write the built-in and site rules and data as an OPA bundle.\n" + policyDirHelp,
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onFolder(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			if o.Out == "" {
				return errors.New("name the file to write, as in --out policy.tar.gz")
			}
			if o.Dir = optional(args); !cmd.Flags().Changed("serial") {
				o.Serial = time.Now().UnixMilli()
			}
			bundle, err := local.BundlePolicy(o)
			return a.printResult(cmd, bundle, err, func(w io.Writer) {
				signed := "not signed"
				if bundle.Signed {
					signed = "signed"
				}
				fmt.Fprintf(w, "wrote %s, serial %d, %s\n", printable(bundle.File), bundle.Serial, signed)
				if bundle.PublicKey != "" {
					fmt.Fprintln(w, "it verifies with", printable(bundle.PublicKey))
				}
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Out, "out", "", "the file to write, such as policy.tar.gz")
	flags.BoolVar(&o.Sign, "sign", false, "sign with keys/bundle.key in the state folder, which is made on first use")
	flags.StringVar(&o.Key, "key", "", "sign with this PEM private key instead (P-256 or RSA)")
	flags.Int64Var(&o.Serial, "serial", 0, "the serial number; a gateway refuses one lower than the last it loaded (default: the time, in milliseconds)")
	return cmd
}
