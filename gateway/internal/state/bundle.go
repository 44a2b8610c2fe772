package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/sallyport-dev/sallyport/gateway/internal/remotebundle"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// LastBundleFile keeps the last good bundle that was fetched. It is verified again whenever it is read.
const LastBundleFile = "last-bundle.tar.gz"

// BundleSource returns where the configured bundle is fetched from, or false if it is a file or there is none.
func (f *Folder) BundleSource() (remotebundle.Source, bool) {
	p := f.Config.Policy
	location, err := remotebundle.Parse(p.Bundle)
	return remotebundle.Source{Location: location, CAFile: f.Path(p.BundleCA), TokenFile: f.Path(p.BundleTokenFile)}, err == nil
}

// BundleKey reads the public key that verifies bundles.
func (f *Folder) BundleKey() ([]byte, error) {
	key, err := textfile.Read(f.Path(f.Config.Policy.BundleKey))
	if err != nil {
		return nil, fmt.Errorf("policy.bundle_key: %w", err)
	}
	return key, nil
}

// LoadSignedBundle loads the configured bundle, and returns the key that verified it. Of one that is fetched it takes
// the copy that a gateway last put in force, and asks the server only if there is none.
func (f *Folder) LoadSignedBundle() (*policies.Revision, []byte, error) {
	key, err := f.BundleKey()
	if err != nil {
		return nil, nil, err
	}
	source, remote := f.BundleSource()
	if !remote {
		revision, err := site.LoadBundle(f.Path(f.Config.Policy.Bundle), key)
		return revision, key, err
	}
	revision, err := site.LoadBundle(f.Path(LastBundleFile), key)
	if !errors.Is(err, fs.ErrNotExist) {
		return revision, key, err
	}
	fetched, err := source.Fetch(context.Background(), remotebundle.Bundle{})
	if err != nil {
		return nil, nil, err
	}
	revision, err = site.CompileBundle(source.String(), fetched.Archive, key)
	return revision, key, err
}
