package cli

import (
	"fmt"
	"io"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
)

func (a *app) initCommand() *cobra.Command {
	var options admin.InitOptions
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make the keys, the log, the configuration and the signed sandbox image; safe to repeat",
		Args:  cobra.NoArgs,
		RunE: with(a.stateDir, func(cmd *cobra.Command, _ []string, dir string) error {
			options.Logger = a.logger()
			report, err := admin.Init(cmd.Context(), dir, options)
			return a.printResult(cmd, report, err, func(w io.Writer) {
				fmt.Fprintf(w, "State folder\t%s\nSandbox image\t%s\nBase\t%s (%s)\nBack end\t%s (%s)\nIsolation\t%s\nKey for auditors\t%s\n",
					report.Dir, report.Image.Reference, report.Image.Base.Ref, report.Image.Base.Digest,
					report.Backend, printable(report.BackendReason), report.Isolation, report.LogKey)
				if vm := report.VM; vm != nil {
					fmt.Fprintf(w, "Virtual machines\t%s, with Linux %s (%s), which takes %d MiB\n", vm.Accelerator, printable(vm.KernelRelease), vm.Kernel, vm.KernelMemoryBytes>>20)
				}
				fmt.Fprint(w, "\nWhoever can read this folder or reach the engine is an administrator.\n"+
					"For real work, run \"sallyport serve\" as a user of its own, apart from the agents.\n"+
					"\nNext: sallyport token create --name NAME --role agent, then sallyport serve\n")
			})
		}),
	}
	cmd.Flags().StringVar(&options.Base, "base", "", "base of the sandbox image: an image's name, or the path of an archive (default: the one kept, or python:3.13-slim)")
	cmd.Flags().StringVar(&options.Backend, "backend", "", "oci or docker (default: the one kept, or oci if it passes a trial run)")
	cmd.Flags().StringVar(&options.Isolation, "isolation", "", "default tier: container, gvisor or microvm (default: gvisor if it passes a trial run)")
	cmd.Flags().StringVar(&options.Kernel, "kernel", "", "a distribution's kernel, such as /boot/vmlinuz-VERSION, for the microvm tier of the oci back end (default: the one kept)")
	return cmd
}

func (a *app) serveCommand() *cobra.Command {
	options := gateway.ServeOptions{ReplayWorker: replayWorker}
	var pool int
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Args:  cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) (err error) {
			if cmd.Flags().Changed("pool") {
				options.Pool = &pool
			}
			for _, path := range []*string{&options.TLSCert, &options.TLSKey} {
				if *path != "" {
					if *path, err = filepath.Abs(*path); err != nil {
						return err
					}
				}
			}
			options.Listening = func(url string) {
				_ = a.print(cmd, map[string]string{"url": url}, func(w io.Writer) { fmt.Fprintln(w, "listening on", url) }) // serving does not depend on it
			}
			options.Logger = local.Logger
			go tuneGC(cmd.Context())
			return gateway.Serve(cmd.Context(), local.Dir, options)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", "", "HOST:PORT to listen on (default: the configuration's, 127.0.0.1:8420)")
	flags.IntVar(&pool, "pool", 0, "containers to keep warm; 0 turns the pool off (default: the configuration's, 4)")
	flags.StringVar(&options.TLSCert, "tls-cert", "", "certificate chain, in PEM")
	flags.StringVar(&options.TLSKey, "tls-key", "", "private key, in PEM")
	flags.BoolVar(&options.UnsafePlainHTTP, "unsafe-plain-http", false, "listen beyond loopback without TLS, so that tokens cross the network in the clear")
	return cmd
}

func (a *app) sweepCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sweep",
		Short: "Remove this gateway's overdue containers",
		Args:  cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
			removed, err := local.Sweep(cmd.Context())
			return a.printResult(cmd, map[string][]string{"removed": append([]string{}, removed...)}, err, func(w io.Writer) {
				fmt.Fprintf(w, "overdue containers removed: %d\n", len(removed))
			})
		}),
	}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			version, platform := gateway.Version(), runtime.GOOS+"/"+runtime.GOARCH
			return a.print(cmd, map[string]string{"version": version, "go": runtime.Version(), "platform": platform}, func(w io.Writer) {
				fmt.Fprintln(w, "sallyport", version, runtime.Version(), platform)
			})
		},
	}
}
