package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/signing"
)

// PushSandboxImage uploads the sandbox image that was last built to the tag ref, and signs
// it there, for a cluster's nodes to pull. It records that first, and returns REPOSITORY@DIGEST.
func (a *Admin) PushSandboxImage(ctx context.Context, ref string) (string, error) {
	if strings.Contains(ref, "@") {
		return "", errors.New("name the REPOSITORY:TAG to push to; the digest is the image's own")
	}
	ref, err := normalizeOperatorImage(ref)
	if err != nil {
		return "", err
	}
	built, err := a.BuiltImage()
	if err != nil {
		return "", err
	}
	verifier, err := a.openVerifier(ctx)
	if err != nil {
		return "", err
	}
	// Only what a trusted key has signed in the store is signed again.
	verified, err := verifier.Verify(ctx, built.Pinned())
	if err != nil {
		return "", signing.WithCause(err)
	}
	img, err := openStored(verified.Entry())
	if err != nil {
		return "", err
	}
	if err := a.RecordImageChange(ctx, "sign", map[string]any{"reference": ref, "push": true, "manifest": built.Manifest}); err != nil {
		return "", err
	}
	pinned, err := verifier.Push(ctx, ref, img, a.Path(state.ImageKeyFile))
	return pinned, signing.WithCause(err)
}

// openStored checks the manifest's bytes. A registry checks the rest against those.
func openStored(entry signing.Entry) (v1.Image, error) {
	digest, err := v1.NewHash(entry.Manifest)
	if err != nil {
		return nil, err
	}
	img, err := layout.Path(entry.Path).Image(digest)
	if err != nil {
		return nil, err
	}
	if read, err := img.Digest(); err != nil || read != digest {
		return nil, errors.Join(fmt.Errorf("%s is damaged; remove it and build again", entry.Path), err)
	}
	return img, nil
}
