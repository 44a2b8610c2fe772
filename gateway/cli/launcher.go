package cli

import (
	"fmt"
	"io"
	"os"
	"os/user"
	"strconv"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

func (a *app) launcherCommand() *cobra.Command {
	config := launcher.Config{IDs: launcher.DefaultIDs()}
	var name string
	var child bool
	cmd := &cobra.Command{
		Use:   "launcher",
		Short: "Start containers for a gateway that is not root; the only command that needs root",
		Args:  cobra.NoArgs,
		RunE: a.refuseURL("this machine", func(cmd *cobra.Command, _ []string) (err error) {
			if child {
				return launcher.RunChild(a.logger())
			}
			if config.UID, err = lookUpUser(name); err != nil {
				return err
			}
			program, err := os.Executable()
			if err != nil {
				return err
			}
			process, err := launcher.Start(program, config)
			if err != nil {
				return err
			}
			_ = a.print(cmd, map[string]string{"socket": process.Socket}, func(w io.Writer) { fmt.Fprintln(w, "listening on", process.Socket) }) // serving does not depend on it
			if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
				a.logger().Warn("systemd was not told that the launcher is ready", "error", err)
			}
			select {
			case <-cmd.Context().Done():
			case <-process.Done():
			}
			return process.Stop()
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&name, "user", "sallyport", "name or id of the gateway's user, who alone can open the socket")
	flags.StringVar(&config.Socket, "socket", launcher.DefaultSocket, "where to listen")
	flags.StringVar(&config.DataDir, "data-dir", launcher.DefaultDataDir, "folder for unpacked images")
	flags.StringToStringVar(&config.Runtimes, "runtime", nil, "TIER=PROGRAM (default: crun or else runc for container, runsc for gvisor, and qemu-system-x86_64 for microvm)")
	flags.StringArrayVar(&config.Mounts, "allow-mount", nil, "host path that containers may mount read-only, with all below it; may be repeated")
	flags.StringArrayVar(&config.WritableMounts, "allow-writable-mount", nil, "host path that containers may also mount writable; may be repeated")
	flags.Var(&config.IDs, "ids", "host user and group ids for containers, which take 65536 each")
	flags.BoolVar(&child, launcher.ChildFlag, false, "")
	flags.Lookup(launcher.ChildFlag).Hidden = true
	return cmd
}

func lookUpUser(name string) (int, error) {
	if uid, err := strconv.ParseUint(name, 10, 31); err == nil {
		return int(uid), nil
	}
	found, err := user.Lookup(name)
	if err != nil {
		return 0, fmt.Errorf("%w; name the gateway's user with --user", err)
	}
	return strconv.Atoi(found.Uid)
}
