package auth

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The limits of a token.
const (
	maxNameBytes  = 64
	maxLabels     = 32
	maxLabelBytes = 256
	maxTTL        = 100 * 365 * 24 * time.Hour
)

// Names are ASCII only, so that no two look alike, and have no colon, which marks the gateway's own principals.
var (
	namePattern  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]*$`)
	labelPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)
)

// ErrInvalid means that a token cannot be made as asked.
var ErrInvalid = errors.New("invalid token")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func (o CreateOptions) validate() error {
	switch {
	case strings.HasPrefix(strings.ToLower(o.Name), "system:"):
		return invalid(`names that begin with "system:" belong to the gateway; choose another`)
	case len(o.Name) > maxNameBytes || !namePattern.MatchString(o.Name):
		return invalid("the name %.80q must be 1 to %d letters, digits or any of . _ @ -, and begin with a letter or digit", o.Name, maxNameBytes)
	case !slices.Contains([]string{RoleAgent, RoleAuthor, RoleAuditor, RoleAdmin, RoleMonitor}, o.Role):
		return invalid("the role %.80q must be agent, author, auditor, monitor or admin", o.Role)
	case o.TTL < 0 || o.TTL > maxTTL:
		return invalid("the lifetime must be positive and under 100 years; leave it out for a token that does not expire")
	case len(o.Labels) > maxLabels:
		return invalid("a token has at most %d labels", maxLabels)
	}
	for key, value := range o.Labels {
		if len(key) > maxNameBytes || !labelPattern.MatchString(key) {
			return invalid("the label %.80q must be 1 to %d letters, digits or any of . _ / -, and begin with a letter or digit", key, maxNameBytes)
		}
		if len(value) > maxLabelBytes || !utf8.ValidString(value) || strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsPrint(r) }) {
			return invalid("the value of label %q must be printable text of at most %d bytes", key, maxLabelBytes)
		}
	}
	return nil
}
