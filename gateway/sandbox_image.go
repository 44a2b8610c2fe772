package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/image"
	"github.com/sallyport-dev/sallyport/signing"
)

const sandboxFileVersion = 1

// SandboxImage is the content of sandbox.json: the image that was last built and signed.
// The gateway runs it by Manifest, so moving its tag changes nothing.
type SandboxImage struct {
	Version   int          `json:"version"`
	Reference string       `json:"reference"`
	Manifest  string       `json:"manifest"`
	Base      image.Base   `json:"base"`
	Hashes    image.Hashes `json:"hashes"`
}

func (i SandboxImage) pinned() string {
	if strings.Contains(i.Reference, "@") {
		return i.Reference
	}
	return signing.LocalRepository + "@" + i.Manifest
}

// sandboxImage is the one in use: the last built, or for a cluster the one in its registry.
func (s *State) sandboxImage() (SandboxImage, error) {
	if _, digest, ok := strings.Cut(s.config.Kubernetes.SandboxImage, "@"); ok {
		return SandboxImage{Reference: s.config.Kubernetes.SandboxImage, Manifest: digest}, nil
	}
	return s.builtImage()
}

func (s *State) builtImage() (SandboxImage, error) {
	var pin SandboxImage
	data, err := os.ReadFile(s.path(sandboxFile))
	if err == nil {
		err = json.Unmarshal(data, &pin)
	}
	if err != nil {
		return pin, fmt.Errorf(`there is no usable sandbox image; run "sallyport init": %w`, err)
	}
	if pin.Version != sandboxFileVersion {
		return pin, fmt.Errorf("%s has version %d, which this release does not know; upgrade Sallyport", s.path(sandboxFile), pin.Version)
	}
	return pin, nil
}

// BuildImage builds and signs the sandbox image, unless the one in use is up to date.
// The base's digest is kept from the last build, unless base names another image.
// A running gateway takes the new image up by itself.
func (s *State) BuildImage(ctx context.Context, base string) (SandboxImage, error) {
	last, err := s.builtImage()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return SandboxImage{}, err
	}
	engine, err := s.openEngine()
	if err != nil {
		return SandboxImage{}, err
	}
	defer engine.Close()
	next := SandboxImage{Version: sandboxFileVersion, Base: last.Base}
	if base = cmp.Or(base, last.Base.Ref, image.DefaultBase); base != last.Base.Ref {
		s.logger.Info("resolving the base image", "base", base)
		if next.Base, err = image.ResolveBase(ctx, engine, base); err != nil {
			return SandboxImage{}, err
		}
	}
	guest, err := image.FindGuest(ctx)
	if err != nil {
		return SandboxImage{}, err
	}
	if next.Hashes, err = image.Hash(guest, next.Base); err != nil {
		return SandboxImage{}, err
	}
	next.Reference, next.Manifest = signing.LocalRepository+":"+next.Hashes.Tag, last.Manifest
	if next.Hashes != last.Hashes || !s.verifies(ctx, engine, last.pinned()) {
		if next.Manifest, err = s.buildAndSign(ctx, engine, guest, next); err != nil {
			return SandboxImage{}, err
		}
	}
	if next == last {
		return next, nil
	}
	return next, s.pinSandboxImage(ctx, next)
}

func (s *State) verifies(ctx context.Context, engine *docker.Engine, ref string) bool {
	facts, _ := engine.Facts(ctx) // without the engine, this process's processor stands in
	verifier, err := signing.NewVerifier(signing.Options{StateDir: s.dir, Arch: facts.Arch})
	if err == nil {
		_, err = verifier.Verify(ctx, ref)
	}
	return err == nil
}

func (s *State) buildAndSign(ctx context.Context, engine *docker.Engine, guest string, wanted SandboxImage) (manifest string, err error) {
	s.logger.Info("building and signing the sandbox image", "image", wanted.Reference)
	built, cleanup, err := image.Build(ctx, engine, guest, wanted.Base)
	if err != nil {
		return "", err
	}
	defer cleanup()
	return signing.OpenStore(s.path(imagesDir)).Sign(ctx, wanted.Reference, built, s.path(imageKeyFile))
}

// pinSandboxImage records the change before it makes it.
func (s *State) pinSandboxImage(ctx context.Context, pin SandboxImage) error {
	content, err := json.MarshalIndent(pin, "", "  ")
	if err != nil {
		return err
	}
	leaf := audit.Leaf{Kind: audit.KindConfig, Action: "sandbox_image", Principal: localPrincipal(), Image: pin.Manifest}
	_, err = withLedger(ctx, s, func(log *ledger.Ledger) (audit.Receipt, error) {
		return log.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: map[string][]byte{audit.PayloadDetail: content}})
	})
	if err != nil {
		return err
	}
	return s.replaceFile(sandboxFile, append(content, '\n'))
}
