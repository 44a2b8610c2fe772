// Package policies decides requests with Rego: the built-in pack, a site's own
// rules, and the data that configures both. Package site loads a [Revision] from a site's files.
//
// A [Revision] is immutable, and each decision uses exactly one. A verdict depends on
// the revision and the [Input] alone: Rego has no network, clock or randomness
// here. An error, an undefined result or a time-out denies.
package policies

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

const (
	storedVersion    = 1
	allowanceEntries = 1024
)

// stored is the form in which the log keeps a revision.
type stored struct {
	Version int               `json:"version"`
	Serial  int64             `json:"serial,omitempty"`
	Files   map[string]string `json:"files"`
}

// Revision is one compiled policy. It is safe for concurrent use.
type Revision struct {
	bytes        []byte
	digest       string
	serial       int64
	warnings     []string
	engine       *engine
	gaps         []uncheckedParts
	codec        codec
	attestations *attestationCache
	content      content.Reader
	contentReads ContentReads
	allowances   *lru.Cache[string, Allowance]
}

// Restore compiles a revision from its [Revision.Bytes], with the built-in rules
// that were stored in it.
func Restore(text []byte) (*Revision, error) {
	s, err := parseStored(text)
	if err != nil {
		return nil, err
	}
	modules, err := source.Parse(s.Files)
	if err != nil {
		return nil, err
	}
	compiler, err := source.Compile(modules, nil)
	if err != nil {
		return nil, err
	}
	return NewRevision(s.Files, s.Serial, compiler)
}

// Sources returns the text of each file in a revision's [Revision.Bytes]: the
// built-in rules under sallyport/, the site's under site/, and the settings in
// force as data.json.
func Sources(text []byte) (map[string]string, error) {
	s, err := parseStored(text)
	return s.Files, err
}

// Digest is the SHA-256 of [Revision.Bytes].
func (r *Revision) Digest() string { return r.digest }

// Bytes is the whole revision, for the log.
func (r *Revision) Bytes() []byte { return slices.Clone(r.bytes) }

// Serial orders bundles: a later one has a higher serial. It is 0 for a folder.
func (r *Revision) Serial() int64 { return r.serial }

// Warnings says what in the site's files has no effect. A restored revision has none.
func (r *Revision) Warnings() []string { return slices.Clone(r.warnings) }

func parseStored(text []byte) (stored, error) {
	var s stored
	if err := json.Unmarshal(text, &s); err != nil {
		return stored{}, fmt.Errorf("the stored policy revision is damaged: %w", err)
	}
	if s.Version != storedVersion {
		return stored{}, fmt.Errorf("the stored policy revision has format %d and this program reads %d; use a newer sallyport", s.Version, storedVersion)
	}
	return s, nil
}

// NewRevision returns the revision of files, laid out as [Sources] describes, which compiler has compiled.
// It does not check a site's rules: package site does, and then calls this.
func NewRevision(files map[string]string, serial int64, compiler *ast.Compiler, warnings ...string) (r *Revision, err error) {
	r = &Revision{serial: serial, codec: newCodec(), gaps: gapsOf(compiler)}
	r.warnings = warnings
	if r.engine, err = newEngine(compiler, files[source.DataFile]); err != nil {
		return nil, err
	}
	if r.attestations, err = newAttestationCache(r.codec, r.engine); err != nil {
		return nil, err
	}
	r.content = content.NewReader()
	if r.contentReads, err = contentReadsOf(r.engine); err != nil {
		return nil, err
	}
	r.allowances, _ = lru.New[string, Allowance](allowanceEntries) // it fails only for a size below 1
	if r.bytes, err = json.Marshal(stored{Version: storedVersion, Serial: serial, Files: files}); err != nil {
		return nil, err
	}
	sum := sha256.Sum256(r.bytes)
	r.digest = "sha256:" + hex.EncodeToString(sum[:])
	return r, nil
}
