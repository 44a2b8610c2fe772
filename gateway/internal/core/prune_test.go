package core_test

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/v1/random"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/core"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/signing"
)

func TestTheScheduledPruneKeepsMoreThanTheCommand(t *testing.T) {
	dir := gatewaytest.NewState(t, gatewaytest.Options{})
	local, err := admin.Open(dir, nil)
	gatewaytest.Must(t, err)
	store := signing.OpenStore(filepath.Join(dir, "images"))
	references := func() (all []string) {
		entries, err := store.List()
		gatewaytest.Must(t, err)
		for _, entry := range entries {
			all = append(all, entry.Reference)
		}
		return all
	}
	const tool, used, latest = "r.example/tool:1", signing.LocalRepository + ":used", signing.LocalRepository + ":latest-build"
	sandbox := references()[0]
	for _, ref := range []string{tool, tool, signing.LocalRepository + ":unused", used, latest} {
		image, err := random.Image(64, 1)
		gatewaytest.Must(t, err)
		_, err = store.Sign(t.Context(), ref, image, filepath.Join(dir, "keys", "image.key"))
		gatewaytest.Must(t, err)
	}

	c, err := core.Open(t.Context(), local.Folder, 0)
	gatewaytest.Must(t, err)
	_, err = c.Trust.Verify(t.Context(), used)
	c.Prune(t.Context())
	c.Close()
	gatewaytest.Must(t, err)
	if diff := cmp.Diff([]string{latest, used, tool, tool, sandbox}, references()); diff != "" {
		t.Errorf("after the schedule: %s", diff)
	}
	_, err = local.PruneImages(t.Context())
	gatewaytest.Must(t, err)
	if diff := cmp.Diff([]string{latest, tool, sandbox}, references()); diff != "" {
		t.Errorf("after the command: %s", diff)
	}
}
