package signing

import (
	"context"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"github.com/sigstore/cosign/v2/pkg/cosign"
	"github.com/sigstore/cosign/v2/pkg/oci"
	"github.com/sigstore/cosign/v2/pkg/oci/static"
	cosigntypes "github.com/sigstore/cosign/v2/pkg/types"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/signature/payload"
)

// form is the format in which cosign stores a proof. Its value appears in error messages.
type form string

const (
	legacySignature   form = "signature"
	legacyAttestation form = "attestation"
	sigstoreBundle    form = "bundle"
)

// nameAnnotation, inside a signed payload, binds an image in the store to its tag.
const nameAnnotation = "dev.sallyport.reference"

// proof is an unverified signature or attestation.
type proof struct {
	form        form
	content     []byte
	annotations map[string]string
}

// claim is what a verified proof says.
type claim struct {
	predicateType string
	predicate     json.RawMessage
	// name is the tag under which the image was signed into a store, if it was.
	name        string
	certificate *x509.Certificate
	// timestamp is when a trusted log or timestamp authority saw the proof, if known.
	timestamp time.Time
}

func (c claim) isSignature() bool { return c.predicateType == cosigntypes.CosignSignPredicateType }

func verifyProof(ctx context.Context, p proof, digest v1.Hash, options *cosign.CheckOpts) (c claim, err error) {
	// cosign makes unchecked type assertions on what a registry sent.
	defer func() {
		if failure := recover(); failure != nil {
			c, err = claim{}, fmt.Errorf("it is malformed: %v", failure)
		}
	}()
	if p.form == sigstoreBundle {
		return verifyBundle(ctx, p, digest, options)
	}
	legacy, err := p.legacy(options.SigVerifier == nil)
	if err != nil {
		return claim{}, err
	}
	if p.form == legacySignature {
		c, err = verifySignature(ctx, legacy, p.content, digest, options)
	} else {
		c, err = verifyAttestation(ctx, legacy, p.content, digest, options)
	}
	if err != nil || options.SigVerifier != nil {
		return c, err
	}
	if entry, _ := legacy.Bundle(); entry != nil && !options.IgnoreTlog {
		c.timestamp = time.Unix(entry.Payload.IntegratedTime, 0)
	} else if stamp, _ := cosign.VerifyRFC3161Timestamp(legacy, options); stamp != nil {
		c.timestamp = stamp.Time
	} else {
		return claim{}, errors.New("no log or timestamp authority says when it was made")
	}
	c.certificate, err = legacy.Cert()
	return c, err
}

// legacy converts the proof to cosign's type. A certificate matters only to a keyless signer.
func (p proof) legacy(keyless bool) (oci.Signature, error) {
	var options []static.Option
	if keyless {
		options = append(options, static.WithCertChain(
			[]byte(p.annotations[static.CertificateAnnotationKey]), []byte(p.annotations[static.ChainAnnotationKey])))
		entry, entryErr := annotation(p, static.BundleAnnotationKey, static.WithBundle)
		stamp, stampErr := annotation(p, static.RFC3161TimestampAnnotationKey, static.WithRFC3161Timestamp)
		if err := errors.Join(entryErr, stampErr); err != nil {
			return nil, err
		}
		options = append(options, entry, stamp)
	}
	if p.form == legacyAttestation {
		return static.NewAttestation(p.content, options...)
	}
	return static.NewSignature(p.content, p.annotations[static.SignatureAnnotationKey], options...)
}

// annotation decodes a JSON annotation, which may be absent, into an option.
func annotation[T any](p proof, key string, with func(*T) static.Option) (static.Option, error) {
	var value *T
	if text := p.annotations[key]; text != "" {
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			return nil, fmt.Errorf("annotation %s: %w", key, err)
		}
	}
	return with(value), nil
}

func verifySignature(ctx context.Context, legacy oci.Signature, content []byte, digest v1.Hash, options *cosign.CheckOpts) (claim, error) {
	options.ClaimVerifier = cosign.SimpleClaimVerifier
	if _, err := cosign.VerifyImageSignature(ctx, legacy, digest, options); err != nil {
		return claim{}, err
	}
	var signed payload.SimpleContainerImage
	if err := json.Unmarshal(content, &signed); err != nil {
		return claim{}, err
	}
	if signed.Critical.Type != payload.CosignSignatureType {
		return claim{}, fmt.Errorf("it is of type %q, not an image signature", signed.Critical.Type)
	}
	name, _ := signed.Optional[nameAnnotation].(string)
	return claim{predicateType: cosigntypes.CosignSignPredicateType, name: name}, nil
}

func verifyAttestation(ctx context.Context, legacy oci.Signature, content []byte, digest v1.Hash, options *cosign.CheckOpts) (claim, error) {
	options.ClaimVerifier = cosign.IntotoSubjectClaimVerifier
	if _, err := cosign.VerifyBlobAttestation(ctx, legacy, digest, options); err != nil {
		return claim{}, err
	}
	var envelope dsse.Envelope
	if err := json.Unmarshal(content, &envelope); err != nil {
		return claim{}, err
	}
	return readStatement(&envelope)
}

func verifyBundle(ctx context.Context, p proof, digest v1.Hash, options *cosign.CheckOpts) (claim, error) {
	var b bundle.Bundle
	if err := b.UnmarshalJSON(p.content); err != nil {
		return claim{}, err
	}
	// A bundle without an envelope signs a blob, even if that blob is the manifest.
	envelope, err := b.Envelope()
	if err != nil {
		return claim{}, err
	}
	sum, err := hex.DecodeString(digest.Hex)
	if err != nil {
		return claim{}, err
	}
	result, err := cosign.VerifyNewBundle(ctx, options, verify.WithArtifactDigest(digest.Algorithm, sum), &b)
	if err != nil {
		return claim{}, err
	}
	c, err := readStatement(envelope.RawEnvelope())
	if err != nil || options.SigVerifier != nil {
		return c, err
	}
	if len(result.VerifiedTimestamps) > 0 {
		c.timestamp = result.VerifiedTimestamps[0].Timestamp
	}
	content, err := b.VerificationContent()
	if err != nil {
		return claim{}, err
	}
	c.certificate = content.Certificate()
	return c, nil
}

var errBadStatement = errors.New("it is not an in-toto statement with a predicate type")

// readStatement takes the type from the signed bytes. The predicateType annotation is unsigned, so anyone can set it.
func readStatement(envelope *dsse.Envelope) (claim, error) {
	content, err := envelope.DecodeB64Payload()
	if err != nil {
		return claim{}, err
	}
	var statement struct {
		PredicateType string          `json:"predicateType"`
		Predicate     json.RawMessage `json:"predicate"`
	}
	if err := json.Unmarshal(content, &statement); err != nil {
		return claim{}, fmt.Errorf("%w: %w", errBadStatement, err)
	}
	if envelope.PayloadType != cosigntypes.IntotoPayloadType || statement.PredicateType == "" || len(statement.PredicateType) > maxTypeBytes {
		return claim{}, errBadStatement
	}
	if statement.Predicate == nil || string(statement.Predicate) == "null" {
		statement.Predicate = json.RawMessage("{}") // In in-toto an absent predicate means an empty one.
	}
	return claim{predicateType: statement.PredicateType, predicate: statement.Predicate}, nil
}
