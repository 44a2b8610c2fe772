package admission

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// maxRememberedBytes bounds the values that a sandbox remembers of its programs' variables. The oldest go first.
const maxRememberedBytes = 256 << 10

// commitVariables returns what the log keeps of the variables that a caller set.
func commitVariables(env map[string]string) []audit.Variable {
	return convert(slices.Sorted(maps.Keys(env)), func(name string) audit.Variable {
		salt := make([]byte, audit.SaltSize)
		_, _ = rand.Read(salt) // it never fails
		return audit.Variable{Name: name, SizeBytes: len(env[name]), Salt: salt, Commitment: audit.Commit(salt, []byte(env[name]))}
	})
}

// secrets returns a matcher for the values that must not reach the log through this grant's output: the
// request's, its sandbox's, and those of earlier programs there, which may have left them in a file.
func (g *Grant) secrets(ctx context.Context) (*matcher, error) {
	values := slices.Collect(maps.Values(g.ruling.req.Env))
	if c := g.ruling.req.In; c != nil {
		values = append(c.remember(values), values...)
	}
	if g.Spec().Program.TTY {
		for _, value := range values {
			values = append(values, strings.ReplaceAll(value, "\n", "\r\n"))
		}
	}
	slices.Sort(values)
	values, size := slices.Compact(values), 0
	for _, value := range values {
		size += matcherBytesPerByte * len(value)
	}
	// A small matcher is within what any request may use, and never waits.
	if size > requestOverhead*4 {
		if err := g.reserve(ctx, size); err != nil {
			return nil, err
		}
	}
	return newMatcher(values), nil
}

// remember adds the values of a program's variables to the container's, and returns them all.
func (c *Container) remember(values []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Ended() == "" {
		for _, value := range values {
			if len(value) >= minMaskedBytes && !slices.Contains(c.hidden, value) {
				c.hidden = append(c.hidden, value)
			}
		}
	}
	// Those of the create request are never forgotten.
	all, keep := slices.AppendSeq(slices.Clone(c.hidden), maps.Values(c.env)), len(c.hidden)
	// A value counts as 64 bytes at least, which keeps the list short.
	for size := 0; keep > 0 && size < maxRememberedBytes; keep-- {
		size += max(len(c.hidden[keep-1]), 64)
	}
	c.hidden = slices.Delete(c.hidden, 0, keep)
	return all
}
