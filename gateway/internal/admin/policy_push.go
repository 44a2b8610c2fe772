package admin

import (
	"context"
	"fmt"

	"github.com/sallyport-dev/sallyport/gateway/internal/remotebundle"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// PushOptions say which bundle to publish, and where.
type PushOptions struct {
	File, To          string
	CAFile, TokenFile string
}

// PushBundle publishes a signed bundle to a registry, and returns its location by digest. It needs no state folder.
func PushBundle(ctx context.Context, o PushOptions) (string, error) {
	to, err := remotebundle.Parse(o.To)
	if err != nil {
		return "", fmt.Errorf("the destination: %w", err)
	}
	archive, err := textfile.ReadRaw(o.File, remotebundle.MaxBytes)
	if err != nil {
		return "", err
	}
	// A slip here would publish any file, such as the signing key beside the bundle.
	if err := site.CheckSigned(archive); err != nil {
		return "", fmt.Errorf(`%s: %w; make one with "sallyport policy bundle --sign"`, o.File, err)
	}
	pinned, err := remotebundle.Source{Location: to, CAFile: o.CAFile, TokenFile: o.TokenFile}.Push(ctx, archive)
	if err != nil {
		return "", err
	}
	return pinned.String(), nil
}
