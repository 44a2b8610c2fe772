package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/portforward"
)

// forwardPoll is how often forward asks whether its sandbox has ended.
const forwardPoll = 2 * time.Second

// forwarded is one open port.
type forwarded struct {
	Address  string `json:"address"`
	Port     int    `json:"port"`
	listener *portforward.Listener
}

func (a *app) forwardCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forward SANDBOX LOCAL:REMOTE...",
		Short: "Carry ports on this machine's loopback into a sandbox",
		Long: "Listen on this machine's loopback, and carry each connection to a port that the sandbox was created with.\n" +
			"LOCAL is a port, or 0 for a free one, and may begin with 127.0.0.1: or [::1]:. One port alone is both.\n" +
			"Any user of this machine can connect. The gateway decides and records each connection.\n" +
			"Runs until Ctrl-C, and exits 0, or until the sandbox ends, and exits 1.",
		Example: "  sallyport forward $box 8080:3000\n  sallyport forward $box 0:3000 5432",
		Args:    arguments(2, -1),
		RunE: with(a.client, func(cmd *cobra.Command, args []string, gateway *client.Client) error {
			mappings, err := checkMappings(cmd.Context(), gateway, args[0], args[1:])
			if err != nil {
				return a.refused(cmd, err, "interrupted")
			}
			var ports []forwarded
			for _, mapping := range mappings {
				listener, err := portforward.Listen(mapping.Local)
				if err != nil {
					return fmt.Errorf("%w; choose another local port, or 0 for a free one", err)
				}
				defer listener.Close()
				ports = append(ports, forwarded{listener.Addr().String(), mapping.Remote, listener})
			}
			if err := a.print(cmd, map[string][]forwarded{"ports": ports}, func(w io.Writer) {
				for _, port := range ports {
					fmt.Fprintf(w, "%s -> %d\n", port.Address, port.Port)
				}
			}); err != nil {
				return err
			}
			return forward(cmd, gateway, args[0], ports)
		}),
	}
}

// checkMappings parses the mappings, and checks that the sandbox is there and has their ports.
func checkMappings(ctx context.Context, gateway *client.Client, id string, args []string) (mappings []portforward.Mapping, err error) {
	for _, arg := range args {
		mapping, err := portforward.Parse(arg)
		if err != nil {
			return nil, err
		}
		mappings = append(mappings, mapping)
	}
	sandbox, err := gateway.Sandbox(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := endOf(sandbox); err != nil {
		return nil, err
	}
	for _, mapping := range mappings {
		if !slices.Contains(sandbox.Ports, mapping.Remote) {
			return nil, fmt.Errorf(`the sandbox was not created with port %d (its ports: %s); make one with "sallyport sandbox create --port %[1]d"`, mapping.Remote, portList(sandbox.Ports))
		}
	}
	return mappings, nil
}

func endOf(sandbox client.Sandbox) error {
	if sandbox.State == "ended" {
		return fmt.Errorf("the sandbox has ended: %s", sandbox.EndReason)
	}
	return nil
}

// forward serves the ports until the command is interrupted or the sandbox ends.
func forward(cmd *cobra.Command, gateway *client.Client, id string, ports []forwarded) error {
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	for _, port := range ports {
		dial := func(ctx context.Context) (client.PortConn, error) { return gateway.DialPort(ctx, id, port.Port) }
		serving.Go(func() {
			port.listener.Serve(ctx, dial, func(err error) { note(cmd.ErrOrStderr(), "a connection to port %d failed: %v", port.Port, err) })
		})
	}
	return awaitEnd(ctx, gateway, id)
}

// awaitEnd returns why a sandbox can no longer be reached, or nil when ctx ends. It waits out a gateway that is down, since a disk outlives that.
func awaitEnd(ctx context.Context, gateway *client.Client, id string) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(forwardPoll):
		}
		sandbox, err := gateway.Sandbox(ctx, id)
		if problem, ok := errors.AsType[*client.Problem](err); ok && problem.Status/100 == 4 && problem.Status != http.StatusTooManyRequests {
			return err
		}
		if err := endOf(sandbox); err != nil {
			return err
		}
	}
}
