package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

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
