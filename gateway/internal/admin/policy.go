package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/policies/suite"
)

// OpenForPolicy is [Open] for the commands that work on a policy folder. An author
// or a CI job may have no state folder, and the default configuration then applies.
func OpenForPolicy(dir string, logger *slog.Logger) (*Admin, error) {
	if _, err := os.Stat(filepath.Join(dir, state.ConfigFile)); !errors.Is(err, fs.ErrNotExist) {
		return Open(dir, logger)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return &Admin{&state.Folder{Dir: request.ResolvePath(dir), Config: config.Default(), Logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}}, nil
}

func (a *Admin) hasStateFolder() bool {
	_, err := os.Stat(a.Path(state.ConfigFile))
	return err == nil
}

// policyFolder is dir, or the state's own folder if dir is empty.
func (a *Admin) policyFolder(dir string) (string, error) {
	if dir == "" && !a.hasStateFolder() {
		return "", fmt.Errorf(`%s is not a state folder; name a policy folder, or run "sallyport init"`, a.Dir)
	}
	return cmp.Or(dir, a.Path(state.PoliciesDir)), nil
}

func (a *Admin) openSuite(dir string) (*suite.Suite, error) {
	dir, err := a.policyFolder(dir)
	if err != nil {
		return nil, err
	}
	return suite.Open(dir)
}

// ScaffoldPolicy writes a new rule and its tests into dir, and returns their paths.
// In the state's own folder, which a gateway enforces at once, the rule only warns.
func (a *Admin) ScaffoldPolicy(dir, name string) ([]string, error) {
	dir, err := a.policyFolder(dir)
	if err != nil {
		return nil, err
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return site.Scaffold(dir, name, request.ResolvePath(absolute) == request.ResolvePath(a.Path(state.PoliciesDir)))
}

// PolicyCheck is the result of checking a folder that compiles.
type PolicyCheck struct {
	// Policy is the digest that a gateway would record for it.
	Policy  string               `json:"policy"`
	Cases   int                  `json:"cases"`
	Expired []policies.Exception `json:"expired"`
	// Warnings say what has no effect, and which of the gateway's own requests would not run.
	Warnings []string `json:"warnings"`
}

// CheckPolicy compiles a folder and its tests as a gateway would; "" means the state folder's policies/.
func (a *Admin) CheckPolicy(ctx context.Context, dir string, now time.Time) (PolicyCheck, error) {
	folder, err := a.openSuite(dir)
	if err != nil {
		return PolicyCheck{}, err
	}
	for _, c := range folder.Cases {
		if err := a.checkCase(c); err != nil {
			return PolicyCheck{}, fmt.Errorf("%s:%d: %w", c.File, c.Line, err)
		}
	}
	stopped, err := a.checkOwnRequests(ctx, folder.Revision, now)
	if err != nil {
		stopped = append(stopped, "the requests of the warm pool and of doctor could not be decided: "+err.Error())
	}
	warnings := append([]string{}, slices.Concat(folder.Revision.Warnings(), stopped)...)
	expired, err := folder.Expired(now)
	return PolicyCheck{Policy: folder.Revision.Digest(), Cases: len(folder.Cases), Expired: expired, Warnings: warnings}, cmp.Or(err, ctx.Err())
}

// PolicyTests is the result of a folder's tests.
type PolicyTests struct {
	Results  []suite.Result `json:"results"`
	Failed   int            `json:"failed"`
	Coverage suite.Coverage `json:"coverage"`
}

// TestPolicy runs a folder's Rego tests and request cases; "" means the state folder's policies/.
func (a *Admin) TestPolicy(ctx context.Context, dir string, now time.Time) (tests PolicyTests, err error) {
	folder, err := a.openSuite(dir)
	if err != nil {
		return tests, err
	}
	if tests.Results, err = folder.RunRego(ctx); err != nil {
		return tests, err
	}
	for _, c := range folder.Cases {
		tests.Results = append(tests.Results, a.testCase(ctx, folder, c, now))
	}
	for _, result := range tests.Results {
		if !result.Passed {
			tests.Failed++
		}
	}
	tests.Coverage, err = folder.Coverage()
	return tests, cmp.Or(err, ctx.Err())
}

const (
	bundleKeyFile    = "keys/bundle.key"
	bundlePublicFile = "keys/bundle.pub"
)

// BundleOptions says what to bundle, and how to sign it.
type BundleOptions struct {
	// Dir is the policy folder; "" means the state folder's policies/.
	Dir, Out string
	Serial   int64
	// Sign signs with the state's bundle key, which is made on first use. Key names another PEM file to sign with.
	Sign bool
	Key  string
}

// Bundle describes a bundle that was written.
type Bundle struct {
	File   string `json:"file"`
	Serial int64  `json:"serial"`
	Signed bool   `json:"signed"`
	// PublicKey is the file that verifies it, if the state's key signed it.
	PublicKey string `json:"public_key,omitempty"`
}

// BundlePolicy writes an OPA bundle. The file is replaced atomically, so a gateway may be watching it.
func (a *Admin) BundlePolicy(o BundleOptions) (Bundle, error) {
	out, err := filepath.Abs(o.Out)
	if err != nil {
		return Bundle{}, err
	}
	if info, err := os.Lstat(out); err == nil && !info.Mode().IsRegular() {
		return Bundle{}, fmt.Errorf("%s is not a regular file; name one such as policy.tar.gz", o.Out)
	}
	dir, err := a.policyFolder(o.Dir)
	if err != nil {
		return Bundle{}, err
	}
	revision, err := site.Load(dir)
	if err != nil {
		return Bundle{}, err
	}
	result := Bundle{File: o.Out, Serial: o.Serial, Signed: o.Sign || o.Key != ""}
	var key []byte
	if o.Key != "" {
		key, err = textfile.Read(o.Key)
	} else if o.Sign {
		key, err = a.bundleKey()
		result.PublicKey = a.Path(bundlePublicFile)
	}
	if err != nil {
		return Bundle{}, err
	}
	archive, err := site.Bundle(revision, o.Serial, key)
	if err == nil {
		err = a.ReplaceFile(out, archive)
	}
	if err != nil {
		return Bundle{}, err
	}
	// It holds no secret, and the gateway that reads it may be another user.
	return result, os.Chmod(out, 0o644)
}

// bundleKey never replaces a public key, since that would change whom the gateway trusts.
func (a *Admin) bundleKey() ([]byte, error) {
	if !a.hasStateFolder() {
		return nil, fmt.Errorf(`%s is not a state folder, so there is no bundle key; name one with --key, or run "sallyport init"`, a.Dir)
	}
	if key, err := textfile.Read(a.Path(bundleKeyFile)); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if _, err := os.Lstat(a.Path(bundlePublicFile)); err == nil {
		return nil, fmt.Errorf("%s is here without %s; name its private key with --key, or remove it to make a new pair", a.Path(bundlePublicFile), bundleKeyFile)
	}
	private, public, err := site.NewBundleKey()
	if err != nil {
		return nil, err
	}
	// A crash between the two leaves a public key alone, which the next call explains.
	if err := a.ReplaceFile(bundlePublicFile, public); err != nil {
		return nil, err
	}
	return private, a.ReplaceFile(bundleKeyFile, private)
}
