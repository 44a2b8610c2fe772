package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// app holds the flags that every command takes.
type app struct {
	dir, url string
	json     bool
	// tags are those of [app.bindTags].
	tags []string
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
	var err error
	if c.Tags, err = audit.ParseTags(a.tags); err != nil {
		return nil, fmt.Errorf("--tag: %w", err)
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

// bindTags adds --tag to a command and to those below it. Each of their calls then has those tags.
func (a *app) bindTags(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentFlags().StringArrayVar(&a.tags, "tag", nil, "KEY=VALUE to record with the work, such as task=1234; may be repeated")
	return cmd
}

// setToken gives a client the token in SALLYPORT_TOKEN, or in the file that SALLYPORT_TOKEN_FILE names.
func setToken(c *client.Client) (err error) {
	c.Token = strings.TrimSpace(string(textfile.Decode([]byte(os.Getenv("SALLYPORT_TOKEN")))))
	path := os.Getenv("SALLYPORT_TOKEN_FILE")
	switch {
	case path == "" && c.Token == "":
		return errors.New(`SALLYPORT_TOKEN is not set; make a token with "sallyport token create --name NAME --role ROLE"`)
	case path == "":
		return nil
	case c.Token != "":
		return errors.New("SALLYPORT_TOKEN and SALLYPORT_TOKEN_FILE are both set; unset one")
	}
	if c.Token, err = textfile.ReadToken(path); err != nil {
		return fmt.Errorf("SALLYPORT_TOKEN_FILE: %w", err)
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() { // a pipe gives its token only once
		c.TokenSource = reloadingToken(path, c.Token)
	}
	return nil
}

// reloadingToken reads a file for each call, and keeps the last good token while the file is being replaced.
func reloadingToken(path, last string) func() string {
	var mu sync.Mutex
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		if token, err := textfile.ReadToken(path); err == nil {
			last = token
		}
		return last
	}
}
