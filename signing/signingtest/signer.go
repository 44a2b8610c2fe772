package signingtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
)

// SignatureType is the predicate type by which cosign 3 signs an image.
const SignatureType = "https://sigstore.dev/cosign/sign/v1"

const (
	inToto       = "application/vnd.in-toto+json"
	bundleType   = "application/vnd.dev.sigstore.bundle.v0.3+json"
	signatureKey = "dev.cosignproject.cosign/signature"
)

// object is a JSON object. A []byte in it becomes base64, as these formats require.
type object = map[string]any

// Proof is a signature, attestation or bundle. A test may corrupt it before attaching it.
type Proof struct {
	// Suffix is ".sig", ".att", or empty for a bundle.
	Suffix      string
	MediaType   string
	Content     []byte
	Annotations map[string]string
}

// Signer signs with a key, or with a certificate from a [Sigstore].
type Signer struct {
	key *ecdsa.PrivateKey
	// keyless is nil unless the signer is keyless.
	keyless *keyless
}

// NewKey returns a signer with a new key.
func NewKey() *Signer { return &Signer{key: newKey()} }

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// PublicKey returns the key in PEM.
func (s *Signer) PublicKey() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(s.key.Public()))})
}

// Fingerprint returns the SHA-256 of the key's DER form.
func (s *Signer) Fingerprint() string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(must(x509.MarshalPKIXPublicKey(s.key.Public()))))
}

func sign(key *ecdsa.PrivateKey, message []byte) []byte {
	sum := sha256.Sum256(message)
	return must(ecdsa.SignASN1(rand.Reader, key, sum[:]))
}

func hashOf(content []byte) object {
	return object{"algorithm": "sha256", "value": fmt.Sprintf("%x", sha256.Sum256(content))}
}

// Signature signs a digest as cosign 2 does.
func (s *Signer) Signature(digest string) Proof {
	return s.Payload(fmt.Appendf(nil, `{"critical":{"identity":{"docker-reference":""},"image":{"docker-manifest-digest":%q},`+
		`"type":"cosign container image signature"},"optional":null}`, digest))
}

// Payload signs any bytes, in the place of a cosign 2 signature.
func (s *Signer) Payload(content []byte) Proof {
	sig := sign(s.key, content)
	p := Proof{".sig", "application/vnd.dev.cosign.simplesigning.v1+json", content,
		map[string]string{signatureKey: base64.StdEncoding.EncodeToString(sig)}}
	if w := s.keyless; w != nil {
		w.annotate(p, sig, entry("hashedrekord", object{
			"data":      object{"hash": hashOf(content)},
			"signature": object{"content": sig, "publicKey": object{"content": w.pem()}},
		}))
	}
	return p
}

// Attestation attests to a digest as cosign 2 does.
func (s *Signer) Attestation(digest, predicateType string, predicate any) Proof {
	envelope, _, logged := s.envelope(digest, predicateType, predicate)
	p := Proof{".att", "application/vnd.dsse.envelope.v1+json", envelope, map[string]string{signatureKey: "", "predicateType": predicateType}}
	if s.keyless != nil {
		s.keyless.annotate(p, envelope, logged)
	}
	return p
}

// Bundle attests to a digest as cosign 3 does. With [SignatureType] that signs it.
func (s *Signer) Bundle(digest, predicateType string, predicate any) Proof {
	envelope, sig, logged := s.envelope(digest, predicateType, predicate)
	material := object{"publicKey": object{"hint": "key"}}
	if s.keyless != nil {
		material = s.keyless.material(sig, logged)
	}
	return Proof{MediaType: bundleType, Content: must(json.Marshal(object{
		"mediaType": bundleType, "verificationMaterial": material, "dsseEnvelope": json.RawMessage(envelope),
	}))}
}

// envelope returns a signed statement, its signature and, if keyless, its entry in a log.
func (s *Signer) envelope(digest, predicateType string, predicate any) (envelope, sig, logged []byte) {
	if predicate == nil {
		predicate = object{}
	}
	statement := must(json.Marshal(object{
		"_type": "https://in-toto.io/Statement/v1", "predicateType": predicateType, "predicate": predicate,
		"subject": []object{{"name": "image", "digest": object{"sha256": strings.TrimPrefix(digest, "sha256:")}}},
	}))
	sig = sign(s.key, fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(inToto), inToto, len(statement), statement))
	envelope = must(json.Marshal(object{"payloadType": inToto, "payload": statement, "signatures": []object{{"sig": sig}}}))
	if s.keyless != nil {
		logged = entry("dsse", object{
			"envelopeHash": hashOf(envelope), "payloadHash": hashOf(statement),
			"signatures": []object{{"signature": sig, "verifier": s.keyless.pem()}},
		})
	}
	return envelope, sig, logged
}

func entry(kind string, spec object) []byte {
	return must(json.Marshal(object{"apiVersion": "0.0.1", "kind": kind, "spec": spec}))
}
