package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/signing"
)

// SignOptions are the choices of [State.SignImage]. All may be left out.
type SignOptions struct {
	// Key is the path of a cosign private key. The default is the folder's own.
	Key string
	// Push signs in the image's registry, and not in the store.
	Push bool
}

// SignImage signs the engine's image named ref, or with Push and a digest, the one in
// a registry. It records that first. The report says whether the image now verifies.
func (s *State) SignImage(ctx context.Context, ref string, o SignOptions) (ImageReport, error) {
	ref, err := ownImageName(ref)
	if err != nil {
		return ImageReport{}, err
	}
	verifier, err := s.openVerifier(ctx)
	if err != nil {
		return ImageReport{}, err
	}
	var img v1.Image
	detail := map[string]any{"reference": ref, "push": o.Push}
	if !strings.Contains(ref, "@") {
		var cleanup func()
		if img, cleanup, err = s.exportImage(ctx, ref); err != nil {
			return ImageReport{}, err
		}
		defer cleanup()
		if detail["config"], err = img.ConfigName(); err != nil {
			return ImageReport{}, err
		}
	} else if !o.Push {
		return ImageReport{}, errors.New("the store keeps images by tag; name a tag, or add --push to sign that digest in its registry")
	}
	if err := s.recordImageChange(ctx, "sign", detail); err != nil {
		return ImageReport{}, err
	}
	key, signed := cmp.Or(o.Key, s.path(imageKeyFile)), ref
	if o.Push {
		signed, err = verifier.Push(ctx, ref, img, key)
	} else {
		_, err = s.imageStore().Sign(ctx, ref, img, key)
	}
	if err != nil {
		return ImageReport{}, withCause(err)
	}
	return explainImage(ctx, verifier, signed), nil
}

// ownImageName completes the name of an image that the operator may sign or remove.
func ownImageName(ref string) (string, error) {
	ref, err := signing.Normalize(ref)
	if err != nil {
		return "", withCause(err)
	}
	if strings.HasPrefix(ref, signing.LocalRepository+":") || strings.HasPrefix(ref, signing.LocalRepository+"@") {
		return "", fmt.Errorf(`%s is kept for the sandbox image, which only "sallyport image build" changes; use another name`, signing.LocalRepository)
	}
	return ref, nil
}

// withCause shows the operator what a refusal hides from agents.
func withCause(err error) error {
	if refusal, ok := errors.AsType[*signing.Error](err); ok {
		return errors.Join(err, refusal.Unwrap())
	}
	return err
}

func (s *State) exportImage(ctx context.Context, ref string) (v1.Image, func(), error) {
	engine, err := s.openEngine()
	if err != nil {
		return nil, nil, err
	}
	defer engine.Close()
	return engine.Export(ctx, ref)
}

// RemoveImage takes a tag out of the store, with its earlier images, and returns them.
// New work in sandboxes that use one is then denied.
func (s *State) RemoveImage(ctx context.Context, ref string) ([]signing.Entry, error) {
	ref, err := ownImageName(ref)
	if err != nil {
		return nil, err
	}
	removed, err := s.pruneStore(ctx, func(e signing.Entry) bool { return e.Reference != ref })
	if err == nil && len(removed) == 0 {
		err = fmt.Errorf(`the store has no tag %s; "sallyport image list" shows those that it has`, ref)
	}
	return removed, err
}

// recordImageChange is called before the store or a registry's signatures change, since that changes what may run.
func (s *State) recordImageChange(ctx context.Context, action string, detail any) error {
	payloads, err := ledger.Detail(detail)
	if err != nil {
		return err
	}
	leaf := audit.Leaf{Kind: audit.KindTrust, Action: action, Principal: localPrincipal()}
	_, err = withLedger(ctx, s, func(log *ledger.Ledger) (audit.Receipt, error) {
		return log.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: payloads})
	})
	return err
}
