package remotebundle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// pull takes the one layer that OPA takes for a bundle. It asks for the layer by digest, so a manifest cannot send it to another URL.
func (s Source) pull(ctx context.Context, transport http.RoundTripper, token string, last Bundle) (Bundle, error) {
	options, err := s.registryOptions(ctx, transport, token)
	if err != nil {
		return Bundle{}, err
	}
	puller, err := remote.NewPuller(options...)
	if err != nil {
		return Bundle{}, err
	}
	// Some registries count each GET of a manifest as a pull, and no HEAD.
	if last.Version != "" {
		if head, err := puller.Head(ctx, s.reference); err == nil && head.Digest.String() == last.Version {
			return last, nil
		}
	}
	found, err := puller.Get(ctx, s.reference)
	if err != nil {
		return Bundle{}, err
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(found.Manifest))
	if err != nil {
		return Bundle{}, failure("its manifest is malformed")
	}
	layers := slices.DeleteFunc(manifest.Layers, func(layer v1.Descriptor) bool { return layer.MediaType != types.OCILayer })
	if len(layers) != 1 {
		return Bundle{}, failure(`its manifest must have one layer of the type ` + string(types.OCILayer) + `; publish it with "sallyport policy push"`)
	}
	layer, err := puller.Layer(ctx, s.reference.Context().Digest(layers[0].Digest.String()))
	if err != nil {
		return Bundle{}, err
	}
	content, err := layer.Compressed() // reading it to its end checks the digest
	if err != nil {
		return Bundle{}, err
	}
	defer content.Close()
	archive, err := io.ReadAll(content)
	return Bundle{Archive: archive, Version: found.Digest.String()}, err
}

// Push publishes a bundle under the location's tag, in the form that OPA reads too, and returns the location of its digest.
func (s Source) Push(ctx context.Context, archive []byte) (Location, error) {
	tag, ok := s.reference.(name.Tag)
	if !ok {
		return Location{}, errors.New("a bundle is pushed to oci://HOST/REPOSITORY:TAG; for an HTTPS server, copy the file there")
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.Append(base, mutate.Addendum{
		Layer: static.NewLayer(archive, types.OCILayer), Annotations: map[string]string{"org.opencontainers.image.title": "bundle.tar.gz"},
	})
	if err != nil {
		return Location{}, err
	}
	digest, err := image.Digest()
	if err != nil {
		return Location{}, err
	}
	err = s.connect(ctx, func(ctx context.Context, transport http.RoundTripper, token string) error {
		options, err := s.registryOptions(ctx, transport, token)
		if err != nil {
			return err
		}
		return remote.Write(tag, image, options...)
	})
	if err != nil {
		return Location{}, fmt.Errorf("cannot push to %s: %w", s.Location, err)
	}
	return Location{reference: tag.Digest(digest.String())}, nil
}

func (s Source) registryOptions(ctx context.Context, transport http.RoundTripper, token string) ([]remote.Option, error) {
	with := func(credentials authn.Authenticator) []remote.Option {
		return []remote.Option{remote.WithContext(ctx), remote.WithTransport(transport), remote.WithAuth(credentials), remote.WithRetryStatusCodes()}
	}
	if token != "" {
		return with(&authn.Bearer{Token: token}), nil
	}
	// A credential helper is a program that cannot be cancelled.
	resolved := make(chan authn.Authenticator, 1)
	go func() {
		defer close(resolved)
		if found, err := authn.Resolve(ctx, authn.DefaultKeychain, s.reference.Context()); err == nil {
			resolved <- found
		}
	}()
	select {
	case found, ok := <-resolved:
		if !ok {
			return nil, failure("the Docker credentials cannot be read; check Docker's configuration and its credential helper")
		}
		return with(found), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
