package signing

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	distribution "github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

var (
	digestForm = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	hostForm   = regexp.MustCompile(`^(?:` + distribution.DomainRegexp.String() + `)$`)
)

// reference is a parsed image name. It has a tag or a digest, never both.
type reference struct {
	host, path  string
	tag, digest string
}

// Normalize returns an image's name in full, as [Entry] has it.
func Normalize(name string) (string, error) {
	ref, err := parseReference(name)
	if err != nil {
		return "", err
	}
	return ref.String(), nil
}

// parseReference reads a name as Docker does. A digest wins over a tag.
func parseReference(text string) (reference, error) {
	bad := func(cause error) (reference, error) {
		return reference{}, refuse(BadReference, cause,
			"name is not valid; write repository:tag or repository@sha256:DIGEST, with the repository in lower case")
	}
	if len(text) > maxReferenceBytes {
		return bad(fmt.Errorf("it is longer than %d bytes", maxReferenceBytes))
	}
	if digestForm.MatchString(text) {
		return bad(errors.New("it is a digest with no repository"))
	}
	named, err := distribution.ParseDockerRef(text)
	if err != nil {
		return bad(err)
	}
	ref := reference{host: strings.ToLower(distribution.Domain(named)), path: distribution.Path(named)}
	if !isHost(ref.host) {
		return bad(errors.New("its first part is not a host name"))
	}
	switch named := named.(type) {
	case distribution.Digested:
		if ref.digest = named.Digest().String(); !digestForm.MatchString(ref.digest) {
			return bad(errors.New("only SHA-256 digests are supported"))
		}
	case distribution.Tagged:
		ref.tag = named.Tag()
	}
	return ref, nil
}

func (r reference) repository() string { return r.host + "/" + r.path }

func (r reference) String() string {
	if r.digest != "" {
		return r.repository() + "@" + r.digest
	}
	return r.repository() + ":" + r.tag
}

// isHost reports whether Docker would take the first part of a name for a registry.
func isHost(host string) bool {
	return hostForm.MatchString(host) && (host == "localhost" || strings.ContainsAny(host, ".:"))
}

// isReserved reports whether host is that of LocalRepository, which is never looked up.
func isReserved(host string) bool { return strings.HasPrefix(LocalRepository, host+"/") }

func isLoopback(hostPort string) bool {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// attachmentTag is the tag under which cosign keeps the signatures, attestations or referrers of a digest.
func attachmentTag(digest v1.Hash, suffix string) string {
	return digest.Algorithm + "-" + digest.Hex + suffix
}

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
