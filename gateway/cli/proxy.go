package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/dockerproxy"
)

// maxSocketPath is the longest path that every supported system can bind.
const maxSocketPath = 103

func (a *app) dockerProxyCommand() *cobra.Command {
	var socket string
	cmd := &cobra.Command{
		Use:   "docker-proxy --socket PATH",
		Short: "Serve a Docker socket that acts as the token's holder",
		Long: "Serve a private Unix socket for DOCKER_HOST. Whoever can open it acts as the holder of\n" +
			"$SALLYPORT_TOKEN at the gateway, which checks and records every call.",
		Args: cobra.NoArgs,
		RunE: with(a.client, func(cmd *cobra.Command, _ []string, remote *client.Client) error {
			if socket == "" {
				return errors.New("name the socket to make, with --socket PATH")
			}
			socket, err := filepath.Abs(socket)
			if err != nil {
				return err
			}
			listener, err := listenPrivateSocket(socket)
			if err != nil {
				return err
			}
			defer listener.Close()
			host := "unix://" + socket
			if err := a.print(cmd, map[string]string{"docker_host": host}, func(w io.Writer) { fmt.Fprintln(w, "DOCKER_HOST="+host) }); err != nil {
				return err
			}
			return dockerproxy.Serve(cmd.Context(), remote, listener)
		}),
	}
	cmd.Flags().StringVar(&socket, "socket", "", "path of the socket to make, with mode 0600")
	return cmd
}

// listenPrivateSocket listens on a socket with mode 0600. It replaces a stale socket, but no other file.
func listenPrivateSocket(path string) (net.Listener, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the path of a socket may have %d bytes, and %s has %d; choose a shorter one", maxSocketPath, path, len(path))
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists and is not a socket; choose another path", path)
		}
		conn, err := net.Dial("unix", path)
		if err == nil {
			conn.Close()
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, fmt.Errorf("%s is in use; stop what listens there, or choose another path", path)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// The socket has its mode from the first moment; a later chmod would leave a gap.
	defer syscall.Umask(syscall.Umask(0o177))
	return net.Listen("unix", path)
}
