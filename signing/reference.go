package signing

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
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
