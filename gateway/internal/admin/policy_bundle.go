package admin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies/site"
)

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
