//go:build interop

package signing

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

// eachCosignRelease runs a test with both releases of cosign, on both kinds of registry.
func eachCosignRelease(t *testing.T, test func(t *testing.T, s *site, cosign *signingtest.Cosign, repository string)) {
	for _, program := range []string{"cosign2", "cosign3"} {
		for _, kind := range []string{"docker-registry", "referrers"} {
			t.Run(program+"/"+kind, func(t *testing.T) {
				s, cosign := newSite(t, signingtest.Options{Referrers: true}).withStore(), signingtest.NewCosign(t, program)
				host := s.registry.Host
				if kind == "docker-registry" {
					host = signingtest.DockerRegistry(t)
					s.route(host, host)
				}
				s.write("trust/team.yaml", fmt.Sprintf("repositories: [%s/team/*]\nkeys: [%q, keys/image.pub]", host, cosign.PublicKey))
				test(t, s, cosign, host+"/team/app")
			})
		}
	}
}

func TestInteropWhatStockCosignSignsVerifies(t *testing.T) {
	eachCosignRelease(t, func(t *testing.T, s *site, cosign *signingtest.Cosign, repository string) {
		img := newImage(t)
		noError(t, remote.Write(must(name.ParseReference(repository)), img))
		pinned := repository + "@" + must(img.Digest()).String()
		cosign.Attest(pinned, "slsaprovenance1", map[string]any{
			"buildDefinition": map[string]any{"buildType": "https://ci.example/type", "externalParameters": map[string]any{}},
			"runDetails":      map[string]any{"builder": map[string]any{"id": "https://ci.example"}, "metadata": map[string]any{"finishedOn": "2025-06-01T00:00:00Z"}},
		})
		s.refuses(repository, NotSigned, "does not sign the image")

		cosign.Sign(pinned)
		image := s.passes(repository)
		if got := image.Attestations; image.Pinned() != pinned || len(got) != 1 || got[0].PredicateType != provenance || got[0].Time != "2025-06-01T00:00:00Z" {
			t.Errorf("verified %+v", image)
		}
	})
}

func TestInteropStockCosignVerifiesWhatWePush(t *testing.T) {
	eachCosignRelease(t, func(t *testing.T, s *site, cosign *signingtest.Cosign, repository string) {
		pinned, err := s.open().Push(t.Context(), repository+":v1", newImage(t), s.path("keys/image.key"))
		noError(t, err)
		noError(t, cosign.Verify(s.path("keys/image.pub"), repository+":v1"))
		wantError(t, cosign.Verify(cosign.PublicKey, pinned), "no matching")

		// Each can use the other's private key.
		_, err = s.verifier.Push(t.Context(), pinned, nil, cosign.PrivateKey)
		noError(t, err)
		noError(t, cosign.Verify(cosign.PublicKey, pinned))
		cosign.PrivateKey = s.path("keys/image.key")
		cosign.Sign(pinned)
		if signers := s.passes(pinned).Signers; len(signers) != 2 {
			t.Errorf("signers = %v", signers)
		}
	})
}

func TestInteropStockCosignVerifiesTheStore(t *testing.T) {
	s := newSite(t, signingtest.Options{}).withStore()
	layout := s.sign(sandbox).Path
	for _, program := range []string{"cosign2", "cosign3"} {
		cosign := signingtest.NewCosign(t, program)
		noError(t, cosign.Verify(s.path("keys/image.pub"), "--local-image", layout))
		wantError(t, cosign.Verify(cosign.PublicKey, "--local-image", layout), "no matching")
	}
}

func TestInteropOtherKindsOfKey(t *testing.T) {
	_, edwards, err := ed25519.GenerateKey(rand.Reader)
	noError(t, err)
	keys := map[string]crypto.PrivateKey{
		"Ed25519": edwards, "P-384": must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)), "RSA": must(rsa.GenerateKey(rand.Reader, 3072)),
	}
	for kind, key := range keys {
		for _, program := range []string{"cosign2", "cosign3"} {
			if program == "cosign3" && kind == "Ed25519" {
				continue // 3.0.4 fails its own check while signing, so there is nothing to verify
			}
			t.Run(program+"/"+kind, func(t *testing.T) {
				s, cosign := newSite(t, signingtest.Options{}), signingtest.NewCosign(t, program)
				cosign.Import(key)
				s.trust(fmt.Sprintf("keys: [%q]", cosign.PublicKey))
				cosign.Sign(s.registry.Host + "/team/app@" + s.push())
				s.passes(s.app())
			})
		}
	}
}
