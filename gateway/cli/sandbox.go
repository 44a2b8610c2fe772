package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
)

func (a *app) sandboxCommand() *cobra.Command {
	cmd := group("sandbox", "Create long-lived sandboxes, and work in them")
	add := func(title string, commands ...*cobra.Command) {
		cmd.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			cmd.AddCommand(command)
		}
	}
	add("Sandboxes", a.createCommand(), a.listCommand(), a.showCommand(), a.deleteCommand())
	add("Programs", a.execCommand(), a.cellCommand(), a.processesCommand(), a.outputCommand(), a.inputCommand(), a.signalCommand(), a.waitCommand())
	add("Files", a.putCommand(), a.getCommand(), a.lsCommand(), a.statCommand(), a.mvCommand(), a.rmCommand())
	add("Disks", a.changesCommand(), a.snapshotCommand(), a.snapshotsCommand(), a.deleteSnapshotCommand())
	return cmd
}

// sandboxClient is a client that says, once, when an answer shows that a sandbox was resumed.
type sandboxClient struct {
	*client.Client
	next   http.RoundTripper
	stderr io.Writer
	once   sync.Once
}

// RoundTrip looks at the header, which also the answers that have no body carry.
func (c *sandboxClient) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err == nil && response.Header.Get(client.ResumedHeader) != "" {
		c.noteResumed(&client.Resumed{Decision: response.Header.Get(client.ResumedHeader)})
	}
	return response, err
}

func (c *sandboxClient) noteResumed(resumed *client.Resumed) {
	if resumed != nil {
		c.once.Do(func() {
			note(c.stderr, "the sandbox was resumed by decision %s: it kept its files, and its earlier processes have ended", resumed.Decision)
		})
	}
}

// onSandboxes makes the body of a subcommand of "sandbox".
func (a *app) onSandboxes(run func(*cobra.Command, []string, *sandboxClient) error) runFunc {
	return with(a.client, func(cmd *cobra.Command, args []string, gateway *client.Client) error {
		watching := &sandboxClient{Client: gateway, next: gateway.HTTP.Transport, stderr: cmd.ErrOrStderr()}
		gateway.HTTP.Transport = watching
		return a.refused(cmd, run(cmd, args, watching), "interrupted")
	})
}

// arguments requires the arguments that a command's usage line names, of which at most extra are optional; -1 is any number.
func arguments(required, extra int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < required || extra >= 0 && len(args) > required+extra {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// printCreated prints the id of what a call made, alone, or its whole answer with --json.
func (a *app) printCreated(cmd *cobra.Command, response client.Response, err error) error {
	var id string
	switch {
	case err != nil:
		return err
	case response.Process != nil:
		id = response.Process.ID
	case response.Snapshot != nil:
		id = response.Snapshot.ID
	case response.Sandbox != nil:
		id = response.Sandbox.ID
	default:
		return errors.New("the gateway's answer has no id")
	}
	printViolations(cmd.ErrOrStderr(), "warning ", response.Decision.Warnings)
	return a.print(cmd, response, func(w io.Writer) { fmt.Fprintln(w, printable(id)) })
}

// removeEach goes on after a failure, and prints what it removed with --json.
func (a *app) removeEach(cmd *cobra.Command, names []string, remove func(string) error) error {
	removed := []string{}
	var failures []error
	for _, name := range names {
		if err := remove(name); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
		} else {
			removed = append(removed, name)
		}
	}
	return a.printResult(cmd, map[string][]string{"removed": removed}, errors.Join(failures...), func(io.Writer) {})
}

func (a *app) createCommand() *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:     "create",
		Short:   "Start a sandbox and print its id",
		Long:    "Start a sandbox and print its id. Its variables and time limits are the defaults of the programs that run in it.",
		Example: "  box=$(sallyport sandbox create --ttl 1h --port 3000)\n  sallyport sandbox exec $box -- python3 -V",
		Args:    arguments(0, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, _ []string, gateway *sandboxClient) error {
			request, err := flags.request(cmd)
			if err != nil {
				return err
			}
			response, err := gateway.CreateSandbox(cmd.Context(), request)
			return a.printCreated(cmd, response, err)
		}),
	}
	flags.bindContainer(cmd)
	flags.bindDefaults(cmd)
	flags.bindFiles(cmd)
	cmd.Flags().StringVar(&flags.base.TTL, "ttl", "", "how long it lasts, such as 1h")
	cmd.Flags().IntSliceVar(&flags.base.Ports, "port", nil, `a TCP port inside that "sallyport forward" may reach; may be repeated`)
	cmd.Flags().StringVar(&flags.base.Snapshot, "snapshot", "", "id of a snapshot to start from")
	return cmd
}

func (a *app) listCommand() *cobra.Command {
	var asAdmin bool
	var principal string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List your sandboxes that are running or suspended; with --tag, those that have it",
		Args:  arguments(0, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, _ []string, gateway *sandboxClient) error {
			if asAdmin || principal != "" {
				return a.listAllSandboxes(cmd, gateway, principal)
			}
			list, err := gateway.Sandboxes(cmd.Context())
			list = slices.DeleteFunc(list, func(s client.Sandbox) bool { return !audit.Tags(s.Tags).Has(gateway.Tags) })
			return a.printResult(cmd, client.SandboxList{Sandboxes: list}, err, func(w io.Writer) {
				fmt.Fprintln(w, "ID\tSTATE\tPROFILE\tISOLATION\tEXPIRES\tPORTS")
				for _, s := range list {
					printRow(w, s.ID, s.State, s.Profile, s.Isolation, s.ExpiresAt.Format(time.RFC3339), portList(s.Ports))
				}
			})
		}),
	}
	cmd.Flags().StringVar(&principal, "principal", "", "as --admin, but only those of the principal with this `name`")
	return adminFlag(cmd, &asAdmin)
}

func (a *app) showCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show SANDBOX",
		Short: "Describe a sandbox, also for a while after it has ended",
		Args:  arguments(1, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			s, err := gateway.Sandbox(cmd.Context(), args[0])
			return a.printResult(cmd, client.SandboxReply{Sandbox: s}, err, func(w io.Writer) { printSandbox(w, s) })
		}),
	}
}

func printSandbox(w io.Writer, s client.Sandbox) {
	printRow(w, "ID", s.ID)
	if s.EndReason != "" {
		s.State += " (" + s.EndReason + ")"
	}
	printRow(w, "State", s.State)
	printRow(w, "Profile", s.Profile)
	printRow(w, "Isolation", s.Isolation)
	printRow(w, "Image", s.Image.Repository+"@"+s.Image.Manifest)
	printRow(w, "Created", s.CreatedAt.Format(time.RFC3339))
	printRow(w, "Expires", s.ExpiresAt.Format(time.RFC3339))
	if s.IdleTimeoutMS > 0 {
		printRow(w, "Idle limit", (time.Duration(s.IdleTimeoutMS) * time.Millisecond).String())
	}
	if size := units.BytesSize(float64(s.DiskBytes)); s.DiskKept {
		printRow(w, "Disk", size+", kept until it expires")
	} else if s.DiskBytes > 0 {
		printRow(w, "Disk", size+", lost with its container")
	}
	printRow(w, "Ports", portList(s.Ports))
	if len(s.Tags) > 0 {
		printRow(w, "Tags", strings.Join(audit.Tags(s.Tags).Pairs(), " "))
	}
}

func portList(ports []int) string {
	if len(ports) == 0 {
		return "none"
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ports), "[]"), " ", ",")
}

func (a *app) deleteCommand() *cobra.Command {
	var asAdmin bool
	return adminFlag(&cobra.Command{
		Use:   "delete SANDBOX...",
		Short: "End sandboxes, and remove their files",
		Args:  arguments(1, -1),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			remove := gateway.DeleteSandbox
			if asAdmin {
				remove = gateway.DeleteAnySandbox
			}
			return a.removeEach(cmd, args, func(id string) error { return remove(cmd.Context(), id) })
		}),
	}, &asAdmin)
}
