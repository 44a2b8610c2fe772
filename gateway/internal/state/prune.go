package state

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// Pruned lists what was removed.
type Pruned struct {
	// Engine has the names of images and volumes.
	Engine []string        `json:"engine"`
	Store  []signing.Entry `json:"store"`
}

// Prune removes unused images from the back end and the store. It keeps the sandbox image, the default image, whatever a container
// uses, and what verifier has verified recently. With replaced it also removes images whose tag was signed again.
func (f *Folder) Prune(ctx context.Context, backend runner.Backend, verifier *signing.Verifier, replaced bool) (Pruned, error) {
	sandbox, err := f.BuiltImage()
	if err != nil {
		return Pruned{}, err
	}
	entries, err := f.ImageStore().List()
	if err != nil {
		return Pruned{}, err
	}
	inUse, err := backend.ImagesInUse(ctx)
	if err != nil {
		return Pruned{}, err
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

	fromEngine, engineErr := backend.Prune(ctx, keep)
	// Each exec verifies its sandbox's image again, so the store must keep what a container runs.
	fromStore, storeErr := f.PruneStore(ctx, func(e signing.Entry) bool {
		removable := isSandboxEntry(e) || replaced && e.Replaced
		known := slices.ContainsFunc(entries, func(listed signing.Entry) bool { return listed.Path == e.Path })
		return !removable || !known || keep(e.Manifest) || inUse[e.Manifest] || inUse[e.Config]
	})
	return Pruned{Engine: append([]string{}, fromEngine...), Store: fromStore}, errors.Join(engineErr, storeErr)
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
