package signing

import (
	"fmt"
	"slices"
	"strings"
)

// pattern matches repositories part by part. "*" stands for one whole part of the
// path, and a final "**" for one or more. The registry is always literal.
type pattern []string

func parsePattern(text string) (pattern, error) {
	parts := strings.Split(strings.TrimSpace(text), "/")
	parts[0] = strings.ToLower(parts[0])
	if len(parts) < 2 || !isHost(parts[0]) {
		return nil, fmt.Errorf("repository %q must begin with a registry's exact host name and have a path, as in registry.example/team/*", text)
	}
	sample := slices.Clone(parts)
	for i, part := range parts {
		switch {
		case part == "*", part == "**" && i == len(parts)-1:
			sample[i] = "x"
		case strings.Contains(part, "*"):
			return nil, fmt.Errorf("repository %q: write * for one whole part of the path, or a final ** for all below", text)
		case i > 0 && strings.ContainsAny(part, ":@"):
			return nil, fmt.Errorf("repository %q must have no tag or digest", text)
		}
	}
	ref, err := parseReference(strings.Join(sample, "/"))
	if err != nil {
		return nil, fmt.Errorf("repository %q is not a valid name; use lower case, with no empty part", text)
	}
	// Docker gives its default registry an alias, and one-part names there a prefix.
	full := strings.Split(ref.repository(), "/")
	if len(full) > len(parts) && parts[1] != "**" {
		parts = slices.Insert(parts, 1, full[1])
	}
	parts[0] = full[0]
	return parts, nil
}

func (p pattern) matches(repository string) bool {
	parts := strings.Split(repository, "/")
	for i, want := range p {
		switch {
		case i >= len(parts):
			return false
		case want == "**":
			return true
		case want != "*" && want != parts[i]:
			return false
		}
	}
	return len(parts) == len(p)
}
