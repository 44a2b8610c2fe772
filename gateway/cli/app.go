package cli

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// app holds the flags that every command takes.
type app struct {
	dir, url string
	json     bool
}

func (a *app) stateDir() (string, error) {
	if a.dir != "" {
		return a.dir, nil
	}
	return state.DefaultDir()
}

// logger writes the operational log to standard error.
func (a *app) logger() *slog.Logger {
	if a.json {
		return slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

// state opens the state folder of a local command.
func (a *app) state() (*admin.Admin, error) {
	dir, err := a.stateDir()
	if err != nil {
		return nil, err
	}
	return admin.Open(dir, a.logger())
}

// runFunc is the body of a command.
type runFunc = func(cmd *cobra.Command, args []string) error

// with makes the body of a command that first opens or parses what it works on.
func with[T any](open func() (T, error), run func(*cobra.Command, []string, T) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		opened, err := open()
		if err != nil {
			return err
		}
		return run(cmd, args, opened)
	}
}

// local makes the body of a command that works only on the state folder.
func (a *app) local(run func(*cobra.Command, []string, *admin.Admin) error) runFunc {
	return a.refuseURL("the state folder", with(a.state, run))
}

func (a *app) refuseURL(worksOn string, run runFunc) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		if a.url != "" {
			return fmt.Errorf("%q works on %s, and cannot take --url", cmd.CommandPath(), worksOn)
		}
		return run(cmd, args)
	}
}

// client returns the client of a remote command. SALLYPORT_CA may name the PEM file of a private CA.
func (a *app) client() (*client.Client, error) {
	c := &client.Client{URL: cmp.Or(a.url, os.Getenv("SALLYPORT_URL"), client.DefaultURL)}
	if parsed, err := url.Parse(c.URL); err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Host == "" {
		return nil, fmt.Errorf("%q is not a gateway's URL; write it like %s", c.URL, client.DefaultURL)
	}
	if err := setToken(c); err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if file := os.Getenv("SALLYPORT_CA"); file != "" {
		roots, err := textfile.ReadCertPool(file)
		if err != nil {
			return nil, fmt.Errorf("SALLYPORT_CA: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	c.HTTP = &http.Client{Transport: transport}
	return c, nil
}
