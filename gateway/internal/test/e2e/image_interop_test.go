//go:build interop

package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

func TestInteropImagesSignedByStockCosignRun(t *testing.T) {
	rig := newImageRig(t, imageAttestationRules(t))
	for _, host := range []string{signingtest.DockerRegistry(t), signingtest.NewRegistry(t, signingtest.Options{Referrers: true}).Host} {
		for _, program := range []string{"cosign2", "cosign3"} {
			cosign, image := signingtest.NewCosign(t, program), newMottoImage(t, v1.Config{})
			rig.trust(host, fmt.Sprintf("keys: [%q]", cosign.PublicKey))
			tag, err := name.NewTag(host + "/team/" + program + ":v1")
			gatewaytest.Must(t, err)
			gatewaytest.Must(t, remote.Write(tag, image))
			pinned := tag.Digest(image.manifest).String()

			cosign.Attest(pinned, "slsaprovenance1", imageBuiltBy("https://ci.example/builder", time.Hour))
			if decision, err := rig.Agent.Check(t.Context(), imageSay(tag.String())); err != nil || decision.Allow {
				t.Errorf("%s: an attestation alone gave %+v, %v", program, decision, err)
			}
			cosign.Sign(pinned)
			rig.runs(tag.String(), image)
		}
	}
}

func TestInteropStockCosignVerifiesWhatTheCommandsSign(t *testing.T) {
	rig, host := newImageRig(t, gatewaytest.Options{}), signingtest.DockerRegistry(t)
	rig.trust(host, "keys: [keys/image.pub]")
	ref := host + "/team/app:v1"
	newMottoImage(t, v1.Config{}).load(t, ref)
	rig.cli(0, "image sign --push "+ref, "from its registry")
	rig.cli(0, "image sign "+ref, "from the store")
	var list struct{ Images []admin.StoredImage }
	gatewaytest.Must(t, json.Unmarshal([]byte(rig.cli(0, "image list --json")), &list))
	if len(list.Images) != 2 || !list.Images[1].Sandbox {
		t.Fatalf("the store holds %+v", list.Images)
	}
	for _, program := range []string{"cosign2", "cosign3"} {
		cosign, key := signingtest.NewCosign(t, program), filepath.Join(rig.Dir, "keys", "image.pub")
		gatewaytest.Must(t, cosign.Verify(key, ref))
		for _, image := range list.Images {
			gatewaytest.Must(t, cosign.Verify(key, "--local-image", image.Path))
		}
	}
}
