package signing

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sigstore/sigstore-go/pkg/root"
	"go.yaml.in/yaml/v3"
)

// trustFile is one document of a file in the trust folder, as written.
type trustFile struct {
	Version         int        `yaml:"version"`
	Local           bool       `yaml:"local"`
	Repositories    list       `yaml:"repositories"`
	Keys            list       `yaml:"keys"`
	Identities      []identity `yaml:"identities"`
	TrustedRoot     string     `yaml:"trusted_root"`
	Threshold       string     `yaml:"threshold"`
	Revoked         list       `yaml:"revoked"`
	CA              string     `yaml:"ca"`
	OtherHosts      list       `yaml:"other_hosts"`
	UnsafePlainHTTP bool       `yaml:"unsafe_plain_http"`
}

// list is a list of strings, which may be written as a single one.
type list []string

func (l *list) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*l = list{node.Value}
		return nil
	}
	return node.Decode((*[]string)(l))
}

type identity struct {
	Issuer        string `yaml:"issuer"`
	Subject       string `yaml:"subject"`
	SubjectRegexp string `yaml:"subject_regexp"`
}

// rule is one validated document of a trust file. Its exported fields go into the log.
type rule struct {
	File            string      `json:"file"`
	Local           bool        `json:"local,omitempty"`
	Repositories    []string    `json:"repositories,omitempty"`
	Authorities     []authority `json:"signers,omitempty"`
	Threshold       int         `json:"threshold,omitempty"`
	TrustedRoot     string      `json:"trusted_root,omitempty"`
	Revoked         []string    `json:"revoked,omitempty"`
	CA              string      `json:"ca,omitempty"`
	OtherHosts      []string    `json:"other_hosts,omitempty"`
	UnsafePlainHTTP bool        `json:"unsafe_plain_http,omitempty"`

	patterns []pattern
	caPEM    []byte
}

// readFunc reads a file that a trust file names.
type readFunc func(path string) ([]byte, error)

var unknownField = regexp.MustCompile(`field (\S+) not found in type \S+`)

func parseTrustFile(name string, text []byte, read readFunc) ([]*rule, error) {
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("```")) {
		return nil, errors.New("it begins with a Markdown fence; remove the lines of backquotes")
	}
	// The library skips a setting with no value, so each document is also decoded as nodes, for checkValues.
	nodes, structs := yaml.NewDecoder(bytes.NewReader(text)), yaml.NewDecoder(bytes.NewReader(text))
	structs.KnownFields(true)
	var rules []*rule
	for empty := true; ; {
		var document yaml.Node
		var file trustFile
		switch err := cmp.Or(nodes.Decode(&document), structs.Decode(&file)); {
		case errors.Is(err, io.EOF) && empty:
			return nil, errors.New("the file is empty; fill it or remove it")
		case errors.Is(err, io.EOF):
			return rules, nil
		case err != nil && bytes.Contains(text, []byte("\u00a0")):
			return nil, fmt.Errorf("%w; the file has a no-break space, which YAML does not read as a space", err)
		case err != nil:
			return nil, errors.New(unknownField.ReplaceAllString(err.Error(), `unknown setting "$1"`))
		}
		if root := document.Content[0]; root.ShortTag() != "!!null" {
			if err := checkValues(root, ""); err != nil {
				return nil, err
			}
			empty = false
		}
		r := &rule{File: name, Local: file.Local, UnsafePlainHTTP: file.UnsafePlainHTTP}
		if file.Version != 0 && file.Version != 1 {
			return nil, fmt.Errorf("version %d is not one that this release reads; upgrade, or write version 1", file.Version)
		}
		if err := cmp.Or(r.setScope(file), r.setKeys(file, read), r.setIdentities(file, read),
			r.setThreshold(file), r.setConnection(file, read)); err != nil {
			return nil, err
		}
		rules = append(rules, r)
	}
}

// checkValues refuses a setting with no value. Like an empty file, that is what a failed
// write or template leaves, and it would silently drop a revocation or a threshold.
func checkValues(node *yaml.Node, key string) error {
	if node.ShortTag() == "!!null" {
		return fmt.Errorf("line %d: %s has no value; give it one or remove it", node.Line, key)
	}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode {
			key = node.Content[i-i%2].Value
		}
		if err := checkValues(child, key); err != nil {
			return err
		}
	}
	return nil
}

func (r *rule) setScope(file trustFile) error {
	for _, text := range file.Repositories {
		p, err := parsePattern(text)
		if err != nil {
			return err
		}
		r.patterns = append(r.patterns, p)
		r.Repositories = append(r.Repositories, strings.Join(p, "/"))
	}
	for _, text := range file.Revoked {
		digest := strings.ToLower(strings.TrimSpace(text[strings.LastIndex(text, "@")+1:]))
		if !digestForm.MatchString(digest) {
			return fmt.Errorf(`revoked: %q is not a digest; write "sha256:" and all 64 digits`, text)
		}
		r.Revoked = append(r.Revoked, digest)
	}
	if !r.Local && len(r.patterns) == 0 && len(file.Keys)+len(file.Identities) > 0 {
		return errors.New("it names signers but nothing for them to sign; add repositories, or local: true")
	}
	return nil
}

func (r *rule) setKeys(file trustFile, read readFunc) error {
	for _, path := range file.Keys {
		text, err := read(path)
		if err != nil {
			return fmt.Errorf("key %s: %w; restore the file, or take it off the list", path, err)
		}
		key, err := parsePublicKey(text)
		if err != nil {
			return fmt.Errorf("key %s: %w", path, err)
		}
		r.add(key)
	}
	return nil
}

func (r *rule) setIdentities(file trustFile, read readFunc) error {
	if len(file.Identities) == 0 {
		return nil
	}
	if file.TrustedRoot == "" {
		return errors.New("identities need trusted_root, the path of a Sigstore trusted_root.json")
	}
	text, err := read(file.TrustedRoot)
	if err != nil {
		return fmt.Errorf("trusted_root: %w", err)
	}
	material, err := root.NewTrustedRootFromJSON(text)
	if err != nil {
		return fmt.Errorf("trusted_root %s is not a Sigstore trusted_root.json: %w", file.TrustedRoot, err)
	}
	if len(material.FulcioCertificateAuthorities()) == 0 || len(material.RekorLogs())+len(material.TimestampingAuthorities()) == 0 {
		return fmt.Errorf("trusted_root %s must list a certificate authority, and a transparency log or a timestamp authority", file.TrustedRoot)
	}
	r.TrustedRoot = digestOf(text).String()
	// A signer counts as the first entry that it matches, so exact subjects come first.
	slices.SortStableFunc(file.Identities, func(a, b identity) int {
		return cmp.Compare(min(len(a.SubjectRegexp), 1), min(len(b.SubjectRegexp), 1))
	})
	for _, id := range file.Identities {
		keyless, err := newKeyless(id, material)
		if err != nil {
			return err
		}
		r.add(keyless)
	}
	return nil
}

// add ignores a signer that is listed already, so that it cannot count twice.
func (r *rule) add(a authority) {
	if !slices.ContainsFunc(r.Authorities, func(b authority) bool {
		return a.Key == b.Key && a.Issuer == b.Issuer && a.Subject == b.Subject && a.SubjectRegexp == b.SubjectRegexp
	}) {
		r.Authorities = append(r.Authorities, a)
	}
}

// setThreshold accepts a threshold above the number of signers. Removing a leaked key
// then blocks only that file's images, where a broken file would block every image.
func (r *rule) setThreshold(file trustFile) error {
	var err error
	switch r.Threshold, err = strconv.Atoi(cmp.Or(file.Threshold, "1")); {
	case err != nil || r.Threshold < 1:
		return fmt.Errorf("threshold is %q, but must be a whole number of at least 1", file.Threshold)
	case r.Threshold > 1 && r.Local:
		return errors.New("threshold must be 1 with local: true, since an image in the store has one signer")
	}
	return nil
}

func (r *rule) setConnection(file trustFile, read readFunc) error {
	for _, text := range file.OtherHosts {
		host := strings.ToLower(strings.TrimSpace(text))
		if !isHost(strings.TrimPrefix(host, "*.")) {
			return fmt.Errorf("other_hosts: %q is not HOST, HOST:PORT or *.DOMAIN", text)
		}
		r.OtherHosts = append(r.OtherHosts, host)
	}
	if file.CA == "" {
		return nil
	}
	text, err := read(file.CA)
	if err != nil {
		return fmt.Errorf("ca: %w", err)
	}
	if !x509.NewCertPool().AppendCertsFromPEM(text) {
		return fmt.Errorf("ca %s holds no PEM certificate", file.CA)
	}
	r.CA, r.caPEM = digestOf(text).String(), text
	return nil
}

// covers reports whether the rule applies to a repository, in the store or in a registry.
func (r *rule) covers(repository string, local bool) bool {
	if r.Local != local {
		return false
	}
	return local && len(r.patterns) == 0 ||
		slices.ContainsFunc(r.patterns, func(p pattern) bool { return p.matches(repository) })
}
