package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

const maxTokenFileBytes = 64 << 10

// setToken gives a client the token in SALLYPORT_TOKEN, or in the file that SALLYPORT_TOKEN_FILE names.
func setToken(c *client.Client) (err error) {
	c.Token = strings.TrimSpace(strings.TrimPrefix(os.Getenv("SALLYPORT_TOKEN"), "\ufeff"))
	path := os.Getenv("SALLYPORT_TOKEN_FILE")
	switch {
	case path == "" && c.Token == "":
		return errors.New(`SALLYPORT_TOKEN is not set; make a token with "sallyport token create --name NAME --role ROLE"`)
	case path == "":
		return nil
	case c.Token != "":
		return errors.New("SALLYPORT_TOKEN and SALLYPORT_TOKEN_FILE are both set; unset one")
	}
	if c.Token, err = readToken(path); err != nil {
		return fmt.Errorf("SALLYPORT_TOKEN_FILE: %w", err)
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() { // a pipe gives its token only once
		c.TokenSource = followToken(path, c.Token)
	}
	return nil
}

// followToken reads a file for each call, and keeps the last good token while the file is being replaced.
func followToken(path, last string) func() string {
	var mu sync.Mutex
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		if token, err := readToken(path); err == nil {
			last = token
		}
		return last
	}
}

func readToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxTokenFileBytes))
	if err != nil {
		return "", err
	}
	words := strings.Fields(string(asUTF8(text)))
	if len(words) != 1 || len(text) == maxTokenFileBytes {
		return "", fmt.Errorf("%s must hold one token and nothing else", path)
	}
	return words[0], nil
}
