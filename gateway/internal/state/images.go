package state

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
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
