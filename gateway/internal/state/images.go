package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/image"
	"github.com/sallyport-dev/sallyport/signing"
)

// SandboxFileVersion is the format of sandbox.json.
const SandboxFileVersion = 1

// SandboxImage is the content of sandbox.json: the image that was last built and signed.
// The gateway runs it by Manifest, so moving its tag changes nothing.
type SandboxImage struct {
	Version   int          `json:"version"`
	Reference string       `json:"reference"`
	Manifest  string       `json:"manifest"`
	Base      image.Base   `json:"base"`
	Hashes    image.Hashes `json:"hashes"`
}

// Pinned is the reference by which the image is run.
func (i SandboxImage) Pinned() string {
	if strings.Contains(i.Reference, "@") {
		return i.Reference
	}
	return signing.LocalRepository + "@" + i.Manifest
}

// SandboxImage is the one in use: the last built, or for a cluster the one in its registry.
func (f *Folder) SandboxImage() (SandboxImage, error) {
	if _, digest, ok := strings.Cut(f.Config.Kubernetes.SandboxImage, "@"); ok {
		return SandboxImage{Reference: f.Config.Kubernetes.SandboxImage, Manifest: digest}, nil
	}
	return f.BuiltImage()
}

// BuiltImage is the sandbox image that was last built here.
func (f *Folder) BuiltImage() (SandboxImage, error) {
	var pin SandboxImage
	data, err := os.ReadFile(f.Path(SandboxFile))
	if err == nil {
		err = json.Unmarshal(data, &pin)
	}
	if err != nil {
		return pin, fmt.Errorf(`there is no usable sandbox image; run "sallyport init": %w`, err)
	}
	if pin.Version != SandboxFileVersion {
		return pin, fmt.Errorf("%s has version %d, which this release does not know; upgrade Sallyport", f.Path(SandboxFile), pin.Version)
	}
	return pin, nil
}

// ImageStore holds the images that were signed here.
func (f *Folder) ImageStore() *signing.Store { return signing.OpenStore(f.Path(ImagesDir)) }

// SignedImages returns the references that the store's images were signed under, apart from the sandbox image's. Nothing in it is verified.
func (f *Folder) SignedImages() (refs []string) {
	entries, _ := f.ImageStore().List() // an image that cannot be listed cannot be run either
	for _, e := range entries {
		if !e.Replaced && !isSandboxEntry(e) {
			refs = append(refs, e.Reference)
		}
	}
	return refs
}

func isSandboxEntry(e signing.Entry) bool {
	return strings.HasPrefix(e.Reference, signing.LocalRepository+":")
}

// RecordImageChange is called before the store or a registry's signatures change, since that changes what may run.
func (f *Folder) RecordImageChange(ctx context.Context, action string, detail any) error {
	payloads, err := ledger.Detail(detail)
	if err != nil {
		return err
	}
	leaf := audit.Leaf{Kind: audit.KindTrust, Action: action, Principal: LocalPrincipal()}
	_, err = WithLedger(ctx, f, func(log *ledger.Ledger) (audit.Receipt, error) {
		return log.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: payloads})
	})
	return err
}

// Pruned lists what was removed.
type Pruned struct {
	// Engine has the names of images and volumes.
	Engine []string        `json:"engine"`
	Store  []signing.Entry `json:"store"`
}

// Prune removes unused images from the back end and the store. It keeps the sandbox image, the default image, whatever a container
// uses, and what verifier has verified recently. With replaced it also removes images whose tag was signed again.
func (f *Folder) Prune(ctx context.Context, backend runner.Backend, verifier *signing.Verifier, replaced bool) (Pruned, error) {
	return f.PruneAll(ctx, []runner.Backend{backend}, verifier, replaced)
}

// PruneAll is [Folder.Prune] for any number of back ends. The store keeps what a container of any of them uses.
func (f *Folder) PruneAll(ctx context.Context, backends []runner.Backend, verifier *signing.Verifier, replaced bool) (Pruned, error) {
	sandbox, err := f.BuiltImage()
	if err != nil {
		return Pruned{}, err
	}
	entries, err := f.ImageStore().List()
	if err != nil {
		return Pruned{}, err
	}
	inUse := map[string]bool{}
	for _, backend := range backends {
		used, err := backend.ImagesInUse(ctx)
		if err != nil {
			return Pruned{}, err
		}
		maps.Copy(inUse, used)
	}
	// The store is read as well as verified, so that an image is kept while its key is out of the trust folder.
	configured, needed := f.Config.Image.Default, map[string]bool{}
	if configured != "" {
		_, _ = verifier.Verify(ctx, configured)
	}
	latest := slices.IndexFunc(entries, isSandboxEntry) // a build may be about to pin it
	for i, e := range entries {
		if i == latest || e.Manifest == sandbox.Manifest || e.Reference == configured || strings.HasSuffix(configured, e.Manifest) {
			needed[e.Manifest], needed[e.Config] = true, true
		}
	}
	keep := func(digest string) bool { return needed[digest] || verifier.VerifiedRecently(digest) }

	fromEngine, engineErr := []string{}, error(nil)
	for _, backend := range backends {
		removed, err := backend.Prune(ctx, keep)
		fromEngine, engineErr = append(fromEngine, removed...), errors.Join(engineErr, err)
	}
	// Each exec verifies its sandbox's image again, so the store must keep what a container runs.
	fromStore, storeErr := f.PruneStore(ctx, func(e signing.Entry) bool {
		removable := isSandboxEntry(e) || replaced && e.Replaced
		known := slices.ContainsFunc(entries, func(listed signing.Entry) bool { return listed.Path == e.Path })
		return !removable || !known || keep(e.Manifest) || inUse[e.Manifest] || inUse[e.Config]
	})
	return Pruned{Engine: fromEngine, Store: fromStore}, errors.Join(engineErr, storeErr)
}

// PruneStore removes the images that keep rejects, each after its removal is recorded in the log.
func (f *Folder) PruneStore(ctx context.Context, keep func(signing.Entry) bool) ([]signing.Entry, error) {
	var recordErr error
	removed, err := f.ImageStore().Prune(time.Now(), func(e signing.Entry) bool {
		if recordErr != nil || keep(e) {
			return true
		}
		recordErr = f.RecordImageChange(ctx, "remove", map[string]string{"reference": e.Reference, "manifest": e.Manifest})
		return recordErr != nil
	})
	return removed, errors.Join(recordErr, err)
}
