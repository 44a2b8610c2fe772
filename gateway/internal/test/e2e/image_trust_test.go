package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

const imageProvenance = "https://slsa.dev/provenance/v1"

// imageTeam is a gateway that trusts key for team/* in a registry.
type imageTeam struct {
	*imageRig
	registry *signingtest.Registry
	key      *signingtest.Signer
}

func newImageTeam(t *testing.T, o gatewaytest.Options) imageTeam {
	team := imageTeam{newImageRig(t, o), signingtest.NewRegistry(t, signingtest.Options{Referrers: true}), signingtest.NewKey()}
	team.write("keys/team.pub", string(team.key.PublicKey()))
	team.trust(team.registry.Host, "keys: [keys/team.pub]")
	return team
}

// publish pushes an image with proofs, and returns its reference.
func (team imageTeam) publish(repository string, image mottoImage, proofs ...signingtest.Proof) string {
	team.registry.Push(repository+":v1", image)
	team.registry.Attach(repository, image.manifest, proofs...)
	return team.registry.Host + "/" + repository + ":v1"
}

func (team imageTeam) fetches(image mottoImage) int {
	return strings.Count(strings.Join(team.registry.Requests(), "\n"), image.layer)
}

// unavailable checks that a run of the image gets a 503 that says to try again.
func (team imageTeam) unavailable(ref, words string) {
	team.t.Helper()
	_, err := team.Agent.Run(team.t.Context(), imageSay(ref))
	problem := gatewaytest.Problem(team.t, err, http.StatusServiceUnavailable, "image_unavailable")
	if problem.RetryAfter == 0 || !strings.Contains(problem.Detail, words) {
		team.t.Errorf("got %+v, want Retry-After and %q", problem, words)
	}
}

func TestImageFaultsEndInTheRightDenial(t *testing.T) {
	team, image, other := newImageTeam(t, gatewaytest.Options{}), newMottoImage(t, v1.Config{}), newMottoImage(t, v1.Config{})
	key, digest := team.key, image.manifest
	relabelled := key.Attestation(digest, imageProvenance, nil)
	relabelled.Annotations["predicateType"] = signingtest.SignatureType
	const unsigned, uncovered = "has no signature from a trusted key", "is not covered by any file under trust/"
	for repository, test := range map[string]struct {
		proofs []signingtest.Proof
		words  string
	}{
		"team/unsigned":     {nil, unsigned},
		"team/wrong-key":    {[]signingtest.Proof{signingtest.NewKey().Signature(digest)}, unsigned},
		"team/other-digest": {[]signingtest.Proof{key.Signature(other.manifest), key.Bundle(other.manifest, signingtest.SignatureType, nil)}, unsigned},
		"team/attested":     {[]signingtest.Proof{relabelled, key.Bundle(digest, imageProvenance, nil)}, unsigned},
		"team-b/prefix":     {[]signingtest.Proof{key.Signature(digest)}, uncovered},
	} {
		team.denies(team.publish(repository, image, test.proofs...), test.words)
	}
	team.denies(team.registry.Host+"/team/none", "was not found in its registry")
	team.denies(os.Getenv("BASE"), uncovered)

	stranger := signingtest.NewRegistry(t, signingtest.Options{})
	team.denies(stranger.Host+"/team/app", uncovered)
	team.denies("registry.invalid/team/app", uncovered)
	if asked := append(stranger.Requests(), team.takeOutside()...); len(asked) > 0 {
		t.Errorf("a registry that no file names was contacted: %v", asked)
	}
	if team.fetches(image) > 0 || image.inEngine(t) || len(team.Containers()) > 0 {
		t.Error("a denied image was fetched or started")
	}

	team.registry.Stop()
	team.unavailable(team.registry.Host+"/team/unsigned:v1", "registry is unreachable")
	// The proxy does see a host once trust names it, so its silence elsewhere means something.
	team.trust("registry.invalid", "keys: [keys/team.pub]")
	team.unavailable("registry.invalid/team/app", "registry is unreachable")
	if hosts := team.takeOutside(); !slices.Contains(hosts, "registry.invalid:443") {
		t.Errorf("the proxy was asked for %v", hosts)
	}
}

func TestImageIsFetchedOnlyAfterAnAllow(t *testing.T) {
	team := newImageTeam(t, gatewaytest.Options{})
	image := newMottoImage(t, v1.Config{
		User: "root", Volumes: map[string]struct{}{"/data": {}}, Entrypoint: []string{"/absent"},
		Healthcheck: &v1.HealthConfig{Test: []string{"CMD", "/absent"}},
	})
	ref := team.publish("team/app", image, team.key.Bundle(image.manifest, signingtest.SignatureType, nil))

	networked := imageSay(ref)
	networked.Container.Network = new("bridge")
	_, err := team.Agent.Run(t.Context(), networked)
	imageDenial(t, err, "network.none", "")
	if decision, err := team.Agent.Check(t.Context(), imageSay(ref)); err != nil || !decision.Allow {
		t.Fatalf("got %+v, %v", decision, err)
	}
	if team.fetches(image) > 0 || image.inEngine(t) {
		t.Fatal("the image was fetched for a denial or a dry run")
	}

	team.cli(0, "run --image "+ref+" -- /say", "pulling the image", image.motto)
	team.runs(ref, image)
	team.runs(ref+"@"+image.manifest, image)
	if n := team.fetches(image); n != 1 {
		t.Errorf("the layer was fetched %d times", n)
	}

	response, err := team.Agent.Run(t.Context(), client.Request{Image: ref, Language: "python", Code: "print(1)"})
	gatewaytest.Must(t, err)
	if result := response.Result; *result.ExitCode != 127 || !strings.Contains(result.Stderr, "python3: command not found") {
		t.Errorf("code for an interpreter that the image lacks gave %+v", result)
	}
}

func TestImageThatWasVerifiedIsTheOneThatRuns(t *testing.T) {
	team, signed, unsigned := newImageTeam(t, gatewaytest.Options{}), newMottoImage(t, v1.Config{}), newMottoImage(t, v1.Config{})
	ref := team.publish("team/app", signed, team.key.Signature(signed.manifest))
	unsigned.load(t, ref)
	move := sync.OnceFunc(func() { team.registry.Push("team/app:v1", unsigned) })
	team.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if next.ServeHTTP(w, r); strings.HasSuffix(r.URL.Path, "/manifests/v1") {
			move()
		}
	})
	team.runs(ref, signed)

	swapped := newMottoImage(t, v1.Config{})
	ref = team.publish("team/swapped", swapped, team.key.Signature(swapped.manifest))
	team.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.URL.Path = strings.Replace(r.URL.Path, swapped.layer, unsigned.layer, 1)
		next.ServeHTTP(w, r)
	})
	_, err := team.Agent.Run(t.Context(), imageSay(ref))
	if problem := gatewaytest.Problem(t, err, http.StatusServiceUnavailable, "image_unavailable"); !strings.Contains(problem.Detail, "is damaged") || swapped.inEngine(t) {
		t.Errorf("a swapped layer gave %v", problem)
	}
	team.registry.Intercept(nil)
	team.runs(ref, swapped)
}

func TestImageIndexRunsTheEnginesPlatform(t *testing.T) {
	team, ours, foreign := newImageTeam(t, gatewaytest.Options{}), newMottoImage(t, v1.Config{}), newMottoImage(t, v1.Config{})
	child := func(image mottoImage, arch string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image.Image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
	}
	index := team.registry.Push("team/app:v1", mutate.AppendManifests(empty.Index, child(foreign, "s390x"), child(ours, runtime.GOARCH)))
	team.registry.Attach("team/app", index, team.key.Signature(index))
	if got := team.runs(team.registry.Host+"/team/app:v1", ours).Image; got.Index == nil || *got.Index != index || got.Manifest != ours.manifest {
		t.Errorf("the decision names %+v", got)
	}
}

func TestImageSignedKeylessRunsForTheRightIdentityOnly(t *testing.T) {
	team, image := newImageTeam(t, gatewaytest.Options{}), newMottoImage(t, v1.Config{})
	sigstore, logs, then := signingtest.NewSigstore(), signingtest.Services{Log: true, CertificateLog: true}, time.Now().Add(-30*time.Minute)
	team.write("keys/root.json", string(sigstore.TrustedRoot(logs)))
	team.trust(team.registry.Host, "trusted_root: keys/root.json", `identities: [{issuer: "https://issuer.example", subject_regexp: 'ci@team\.example'}]`)
	for i, test := range []struct {
		issuer, subject string
		passes          bool
	}{
		{"https://issuer.example", "ci@team.example", true},
		{"https://other.example", "ci@team.example", false},
		{"https://issuer.example", "not-ci@team.example", false},
		{"https://issuer.example", "ci@team.example.test", false},
	} {
		signer := sigstore.Identity(test.issuer, test.subject, logs, then, then)
		for j, proof := range []signingtest.Proof{signer.Signature(image.manifest), signer.Bundle(image.manifest, signingtest.SignatureType, nil)} {
			if ref := team.publish(fmt.Sprintf("team/app-%d-%d", i, j), image, proof); test.passes {
				team.runs(ref, image)
			} else {
				team.denies(ref, "has no signature from a trusted key or identity")
			}
		}
	}
}

// imageAttestationRules is the manual's example.
func imageAttestationRules(t *testing.T) gatewaytest.Options {
	manual, err := os.ReadFile("../../../../docs/images.md")
	gatewaytest.Must(t, err)
	return gatewaytest.Options{Files: map[string]string{"policies/attestations.yaml": regexp.MustCompile("(?m)^modes: [^`]*").FindString(string(manual))}}
}

func imageBuiltBy(builder string, age time.Duration) map[string]any {
	return map[string]any{
		"buildDefinition": map[string]any{"buildType": "https://ci.example/type", "externalParameters": map[string]any{}},
		"runDetails": map[string]any{
			"builder": map[string]any{"id": builder}, "metadata": map[string]any{"finishedOn": time.Now().Add(-age).UTC().Format(time.RFC3339)},
		},
	}
}

func TestImageAttestationsReachPolicy(t *testing.T) {
	team, image := newImageTeam(t, imageAttestationRules(t)), newMottoImage(t, v1.Config{})
	key, digest, good := team.key, image.manifest, imageBuiltBy("https://ci.example/builder", time.Hour)
	otherType := key.Attestation(digest, "https://example.test/notes", good)
	otherType.Annotations["predicateType"] = imageProvenance
	for repository, test := range map[string]struct {
		proof signingtest.Proof
		rules []string
	}{
		"team/legacy":        {key.Attestation(digest, imageProvenance, good), nil},
		"team/bundle":        {key.Bundle(digest, imageProvenance, good), nil},
		"team/other-type":    {otherType, []string{"image.provenance"}},
		"team/other-builder": {key.Bundle(digest, imageProvenance, imageBuiltBy("https://ci.example/builder2", time.Hour)), []string{"image.provenance"}},
		"team/old":           {key.Bundle(digest, imageProvenance, imageBuiltBy("https://ci.example/builder", 31*24*time.Hour)), []string{"image.attestation_age"}},
		"team/stranger":      {signingtest.NewKey().Bundle(digest, imageProvenance, good), []string{"image.attestation_age", "image.provenance"}},
	} {
		decision, err := team.Agent.Check(t.Context(), imageSay(team.publish(repository, image, key.Signature(digest), test.proof)))
		if got := slices.Sorted(slices.Values(gatewaytest.Rules(decision))); err != nil || !slices.Equal(got, test.rules) {
			t.Errorf("%s: got %v, %v, want %v", repository, decision.Violations, err, test.rules)
		}
	}
}

func TestImageTrustTakenAwayStopsExecsInLiveSandboxes(t *testing.T) {
	team, image := newImageTeam(t, gatewaytest.Options{}), newMottoImage(t, v1.Config{})
	team.write("keys/next.pub", string(signingtest.NewKey().PublicKey()))
	ref := team.publish("team/app", image, team.key.Signature(image.manifest))
	created, err := team.Agent.CreateSandbox(t.Context(), client.Request{Image: ref})
	gatewaytest.Must(t, err)
	id := created.Sandbox.ID
	for change, words := range map[string]string{
		"keys: [keys/next.pub]":                             "has no signature from a trusted key",
		"keys: [keys/team.pub]\nrevoked: " + image.manifest: "has been revoked",
		"keys: [keys/next.pub":                              "a file under trust/ is broken",
	} {
		team.trust(team.registry.Host, "keys: [keys/team.pub, keys/next.pub]")
		response, err := team.Agent.Exec(t.Context(), id, imageSay(""))
		imageSaid(t, response, err, image)
		recorded := len(team.Records(audit.Filter{Kind: audit.KindTrust}))

		team.trust(team.registry.Host, change)
		_, err = team.Agent.Exec(t.Context(), id, imageSay(""))
		imageDenial(t, err, "image.verified", words)
		imageDenial(t, team.Agent.PutFile(t.Context(), id, "note", strings.NewReader("x")), "image.verified", words)
		team.denies(ref, words)
		if now := len(team.Records(audit.Filter{Kind: audit.KindTrust})); now != recorded+1 {
			t.Errorf("the change made %d records", now-recorded)
		}
	}
	gatewaytest.Must(t, team.Agent.DeleteSandbox(t.Context(), id))
}

func TestImageKeyRemovalActsOnWarmContainers(t *testing.T) {
	rig := newImageRig(t, gatewaytest.Options{Pool: 1})
	warm := func() bool { return rig.Metric("sallyport_pool_ready") == 1 }
	gatewaytest.Eventually(t, "a warm container", warm)

	rig.write("trust/local.yaml", "local: true\nkeys: []")
	code := client.Request{Language: "python", Code: "print(6 * 7)"}
	_, err := rig.Agent.Run(t.Context(), code)
	imageDenial(t, err, "image.verified", "no file under trust/ names a key")
	gatewaytest.Eventually(t, "the warm container to go", func() bool { return len(rig.Containers()) == 0 })

	rig.write("trust/local.yaml", "local: true\nkeys: [keys/image.pub]")
	gatewaytest.Eventually(t, "a new warm container", warm)
	if response, err := rig.Agent.Run(t.Context(), code); err != nil || response.Result.Stdout != "42\n" {
		t.Errorf("got %+v, %v", response.Result, err)
	}
}

func TestImageInTheConfigurationMustBeSignedToo(t *testing.T) {
	image, tag := newMottoImage(t, v1.Config{}), imageTag()
	rig := newImageRig(t, gatewaytest.Options{Config: "image: {default: '" + tag + "'}\nlanguages: {motto: {command: [/say], file: main.txt}}"})
	image.load(t, tag)
	rig.denies("", "is not covered by any file")
	rig.cli(0, "image sign "+tag)
	response, err := rig.Agent.Run(t.Context(), client.Request{Language: "motto", Code: "anything"})
	imageSaid(t, response, err, image)
	if pruned := rig.cli(0, "image prune"); strings.Contains(pruned, "store") {
		t.Error(pruned)
	}
	rig.runs("", image)
}
