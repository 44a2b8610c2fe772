package signing

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// LocalTrust returns a trust file that trusts a public key, given relative to the
// state folder, for the images in the [Store]. It allows no registry to be contacted.
func LocalTrust(publicKeyPath string) []byte {
	return fmt.Appendf(nil, `# Trusts this gateway's own key for the images that it signed into images/.
local: true
keys: [%q]
`, filepath.ToSlash(publicKeyPath))
}

// trust is the trust folder at one moment. It does not change once loaded.
type trust struct {
	rules []*rule
	// err is set, and there are no rules, if any file is broken. The broken file
	// may be the one that removes a key or revokes a digest, so none of the rest is safe.
	err     error
	summary []byte
	digest  string

	dir    string
	names  []string
	inputs map[string]input
}

// input is the result of reading one file.
type input struct {
	content []byte
	err     error
}

func loadTrust(stateDir string) *trust {
	t := &trust{dir: stateDir, inputs: map[string]input{}}
	t.rules, t.err = t.parse()
	t.summary = toJSON(struct {
		Version int     `json:"version"`
		Rules   []*rule `json:"rules"`
		Broken  bool    `json:"broken,omitempty"`
	}{Version: 1, Rules: append([]*rule{}, t.rules...), Broken: t.err != nil})
	t.digest = digestOf(t.summary).String()
	return t
}

func (t *trust) parse() (rules []*rule, err error) {
	if t.names, err = trustFileNames(t.dir); err != nil {
		return nil, err
	}
	for _, name := range t.names {
		name = "trust/" + name
		text, err := t.read(name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		more, err := parseTrustFile(name, text, t.read)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		rules = append(rules, more...)
	}
	return rules, nil
}

// trustFileNames lists the trust files. It refuses what looks like one but would
// not be read, since a revocation in it would silently do nothing.
func trustFileNames(stateDir string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(stateDir, "trust"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf(`%w; run "sallyport init"`, err)
	} else if err != nil {
		return nil, err
	}
	names := []string{}
	for _, entry := range entries {
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case isYAML(entry.Name()):
			names = append(names, entry.Name())
		case entry.IsDir():
			below, _ := os.ReadDir(filepath.Join(stateDir, "trust", entry.Name()))
			if slices.ContainsFunc(below, func(e fs.DirEntry) bool { return isYAML(e.Name()) }) {
				return nil, fmt.Errorf("trust/%s holds trust files, but folders are not read; move them into trust/ or out of it", entry.Name())
			}
		}
	}
	return names, nil
}

func isYAML(name string) bool {
	ext := filepath.Ext(name)
	return strings.EqualFold(ext, ".yaml") || strings.EqualFold(ext, ".yml")
}

// read reads a file once, and remembers its content for [trust.unchanged].
func (t *trust) read(path string) ([]byte, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(t.dir, path)
	}
	in, ok := t.inputs[path]
	if !ok {
		in.content, in.err = readSmallFile(path, maxTrustFileBytes)
		t.inputs[path] = in
	}
	return decodeText(in.content), in.err
}

// unchanged reports whether loading again would give the same trust. It compares
// contents, because an edit can leave a file's size and time as they were.
func (t *trust) unchanged() bool {
	names, err := trustFileNames(t.dir)
	if (err != nil) != (t.names == nil) || !slices.Equal(names, t.names) {
		return false
	}
	for path, in := range t.inputs {
		content, err := readSmallFile(path, maxTrustFileBytes)
		if (err != nil) != (in.err != nil) || !bytes.Equal(content, in.content) {
			return false
		}
	}
	return true
}

// covering returns the rules for a repository. There are none unless one of them has a signer.
func (t *trust) covering(repository string, local bool) []*rule {
	var rules []*rule
	for _, r := range t.rules {
		if r.covers(repository, local) {
			rules = append(rules, r)
		}
	}
	if !slices.ContainsFunc(rules, func(r *rule) bool { return len(r.Authorities) > 0 }) {
		return nil
	}
	return rules
}

// checkRevoked refuses a digest that any file revokes, whatever the repository.
func (t *trust) checkRevoked(digests ...string) error {
	for _, r := range t.rules {
		for _, digest := range digests {
			if slices.Contains(r.Revoked, digest) {
				return refuse(Revoked, fmt.Errorf("%s revokes %s", r.File, digest), "has been revoked; use another image")
			}
		}
	}
	return nil
}
