package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/image"
	"github.com/sallyport-dev/sallyport/signing"
)

// BuildImage builds and signs the sandbox image, unless the one in use is up to date.
// The base's digest is kept from the last build, unless base names another image.
// A running gateway switches to the new image by itself.
func (a *Admin) BuildImage(ctx context.Context, base string) (state.SandboxImage, error) {
	last, err := a.BuiltImage()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state.SandboxImage{}, err
	}
	engine, err := a.OpenEngine()
	if err != nil {
		return state.SandboxImage{}, err
	}
	defer engine.Close()
	next := state.SandboxImage{Version: state.SandboxFileVersion, Base: last.Base}
	if base = cmp.Or(base, last.Base.Ref, image.DefaultBase); base != last.Base.Ref {
		a.Logger.Info("resolving the base image", "base", base)
		if next.Base, err = image.ResolveBase(ctx, engine, base); err != nil {
			return state.SandboxImage{}, err
		}
	}
	guest, err := image.FindGuest(ctx)
	if err != nil {
		return state.SandboxImage{}, err
	}
	if next.Hashes, err = image.Hash(guest, next.Base); err != nil {
		return state.SandboxImage{}, err
	}
	next.Reference, next.Manifest = signing.LocalRepository+":"+next.Hashes.Tag, last.Manifest
	if _, err := a.verifyWithStateTrust(ctx, last.Pinned()); err != nil || next.Hashes != last.Hashes {
		if next.Manifest, err = a.buildAndSign(ctx, engine, guest, next); err != nil {
			return state.SandboxImage{}, err
		}
	}
	if next == last {
		return next, nil
	}
	return next, a.pinSandboxImage(ctx, next)
}

func (a *Admin) buildAndSign(ctx context.Context, engine *docker.Engine, guest string, wanted state.SandboxImage) (manifest string, err error) {
	a.Logger.Info("building and signing the sandbox image", "image", wanted.Reference)
	built, cleanup, err := image.Build(ctx, engine, guest, wanted.Base)
	if err != nil {
		return "", err
	}
	defer cleanup()
	return a.ImageStore().Sign(ctx, wanted.Reference, built, a.Path(state.ImageKeyFile))
}

// pinSandboxImage records the change before it makes it.
func (a *Admin) pinSandboxImage(ctx context.Context, pin state.SandboxImage) error {
	content, err := json.MarshalIndent(pin, "", "  ")
	if err != nil {
		return err
	}
	leaf := audit.Leaf{Kind: audit.KindConfig, Action: "sandbox_image", Principal: state.LocalPrincipal(), Image: pin.Manifest}
	_, err = state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (audit.Receipt, error) {
		return log.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: map[string][]byte{audit.PayloadDetail: content}})
	})
	if err != nil {
		return err
	}
	return a.ReplaceFile(state.SandboxFile, append(content, '\n'))
}
