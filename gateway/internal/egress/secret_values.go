package egress

import (
	"errors"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const (
	maxValueBytes = 16 << 10
	// keptValues is how many of a secret's values, the current one included, are taken out of responses.
	keptValues = 4
)

// readValue reads a secret's file. Its error names the cause, and neither the file nor anything in it.
func readValue(name, file string) (string, error) {
	text, err := textfile.Read(file)
	value, cause := strings.TrimSpace(string(text)), ""
	switch {
	case errors.Is(err, fs.ErrNotExist):
		cause = "is missing"
	case err != nil:
		cause = "cannot be read"
	case value == "":
		cause = "is empty"
	case len(value) > maxValueBytes:
		cause = "is larger than 16 KiB"
	case strings.ContainsFunc(value, unicode.IsControl):
		cause = "has more than one line, or a control character"
	default:
		return value, nil
	}
	return "", problem.New(http.StatusServiceUnavailable, "secret_unavailable", "the file of the secret %q %s, so nothing was sent; tell the gateway's operator", name, cause)
}

// valueHistory has the latest values of each secret, since a host may still repeat one that was rotated out.
type valueHistory struct {
	mu     sync.Mutex
	byName map[string][]pastValue
}

type pastValue struct {
	text    string
	matcher *matcher
}

// note adds a secret's current value, unless that is empty, and returns the matchers for all that are kept.
func (h *valueHistory) note(name, value string) (kept matchers) {
	h.mu.Lock()
	defer h.mu.Unlock()
	values := h.byName[name]
	if value != "" && (len(values) == 0 || values[0].text != value) {
		values = slices.DeleteFunc(values, func(past pastValue) bool { return past.text == value })
		values = append([]pastValue{{value, newMatcher(value)}}, values[:min(len(values), keptValues-1)]...)
		if h.byName == nil {
			h.byName = map[string][]pastValue{}
		}
		h.byName[name] = values
	}
	for _, past := range values {
		kept = append(kept, past.matcher)
	}
	return kept
}

// readValues reads the secrets that a request uses, and those that its host could repeat.
// The latter are scrubbed for every container, as the host may have kept a value from another's request.
func (x *exchange) readValues() (map[string]string, error) {
	values := map[string]string{}
	x.scrubbed = nil
	for name, secret := range x.settings.Secrets {
		if !slices.ContainsFunc(secret.Hosts, x.to.sameHost) {
			continue
		}
		value, err := readValue(name, secret.File)
		if slices.Contains(x.facts.Secrets, name) {
			if err != nil {
				return nil, err
			}
			values[name] = value
		}
		x.scrubbed = append(x.scrubbed, x.history.note(name, value)...)
	}
	return values, nil
}
