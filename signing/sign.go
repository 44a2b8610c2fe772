package signing

import (
	"bytes"
	"encoding/base64"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/sigstore/cosign/v2/pkg/oci/static"
	cosigntypes "github.com/sigstore/cosign/v2/pkg/types"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/dsse"
	"github.com/sigstore/sigstore/pkg/signature/payload"
)

// makeProofs signs a digest in two forms: the signature that cosign 2 looks
// for, and the attestation that cosign 3 accepts as a signature.
func makeProofs(key signature.Signer, ref reference, digest v1.Hash) ([]proof, error) {
	signed := toJSON(payload.SimpleContainerImage{
		Critical: payload.Critical{
			Identity: payload.Identity{DockerReference: ref.repository()},
			Image:    payload.Image{DockerManifestDigest: digest.String()},
			Type:     payload.CosignSignatureType,
		},
		Optional: map[string]any{nameAnnotation: ref.String()},
	})
	sig, err := key.SignMessage(bytes.NewReader(signed))
	if err != nil {
		return nil, err
	}
	statement := toJSON(map[string]any{
		"_type":         "https://in-toto.io/Statement/v1",
		"subject":       []any{map[string]any{"name": ref.repository(), "digest": map[string]string{digest.Algorithm: digest.Hex}}},
		"predicateType": cosigntypes.CosignSignPredicateType,
		"predicate":     map[string]any{},
	})
	envelope, err := dsse.WrapSigner(key, cosigntypes.IntotoPayloadType).SignMessage(bytes.NewReader(statement))
	if err != nil {
		return nil, err
	}
	return []proof{
		{legacySignature, signed, map[string]string{static.SignatureAnnotationKey: base64.StdEncoding.EncodeToString(sig)}},
		{legacyAttestation, envelope, map[string]string{static.SignatureAnnotationKey: "", "predicateType": cosigntypes.CosignSignPredicateType}},
	}, nil
}

// legacyLocation says where cosign keeps the proofs of a legacy form.
type legacyLocation struct {
	form       form
	tagSuffix  string
	layoutKind string
	mediaType  string
}

func legacyLocations() []legacyLocation {
	return []legacyLocation{
		{legacySignature, ".sig", "dev.cosignproject.cosign/sigs", cosigntypes.SimpleSigningMediaType},
		{legacyAttestation, ".att", "dev.cosignproject.cosign/atts", cosigntypes.DssePayloadType},
	}
}
