package signing

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/sigstore/cosign/v2/pkg/cosign"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
)

// authority is one entry of a trust file: a key, or a keyless identity.
type authority struct {
	Key           string `json:"key,omitempty"`
	Issuer        string `json:"issuer,omitempty"`
	Subject       string `json:"subject,omitempty"`
	SubjectRegexp string `json:"subject_regexp,omitempty"`

	verifiers []signature.Verifier
	subjects  *regexp.Regexp
	material  root.TrustedMaterial
}

func newKeyless(id identity, material root.TrustedMaterial) (authority, error) {
	if id.Issuer == "" || (id.Subject == "") == (id.SubjectRegexp == "") {
		return authority{}, errors.New("each identity needs an issuer, and either subject or subject_regexp")
	}
	expression := cmp.Or(id.SubjectRegexp, regexp.QuoteMeta(id.Subject))
	// It must compile alone too: "a)|(b" would otherwise escape the anchors.
	_, alone := regexp.Compile(expression)
	subjects, anchored := regexp.Compile(`\A(?:` + expression + `)\z`)
	if err := errors.Join(alone, anchored); err != nil {
		return authority{}, fmt.Errorf("subject_regexp: %w", err)
	}
	return authority{Issuer: id.Issuer, Subject: id.Subject, SubjectRegexp: id.SubjectRegexp, subjects: subjects, material: material}, nil
}

// check verifies that this authority made a proof about digest.
func (a authority) check(ctx context.Context, p proof, digest v1.Hash) (Signer, claim, error) {
	var failure error
	for _, options := range a.checkOptions() {
		c, err := verifyProof(ctx, p, digest, options)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		if a.Key != "" {
			return Signer{Key: a.Key}, c, nil
		}
		signer, err := a.signerOf(c.certificate)
		return signer, c, err
	}
	return Signer{}, claim{}, failure
}

// checkOptions lists the cosign options to try for this authority. Each is offline
// and has its own trusted material, so no public service is contacted.
func (a authority) checkOptions() []*cosign.CheckOpts {
	var all []*cosign.CheckOpts
	for _, verifier := range a.verifiers {
		all = append(all, &cosign.CheckOpts{
			SigVerifier: verifier, TrustedMaterial: &root.BaseTrustedMaterial{}, IgnoreTlog: true, Offline: true,
		})
	}
	if a.material == nil {
		return all
	}
	// Each kind of log that the trusted root lists must vouch for the signature.
	keyless := cosign.CheckOpts{
		TrustedMaterial: a.material,
		Identities:      []cosign.Identity{{Issuer: a.Issuer, SubjectRegExp: a.subjects.String()}},
		IgnoreTlog:      len(a.material.RekorLogs()) == 0,
		IgnoreSCT:       len(a.material.CTLogs()) == 0,
		Offline:         true,
	}
	if !keyless.IgnoreTlog {
		all = append(all, &keyless)
	}
	if len(a.material.TimestampingAuthorities()) > 0 {
		stamped := keyless
		stamped.UseSignedTimestamps = true
		all = append(all, &stamped)
	}
	return all
}

func (a authority) signerOf(certificate *x509.Certificate) (Signer, error) {
	if certificate == nil {
		return Signer{}, errors.New("it has no certificate")
	}
	names := cryptoutils.GetSubjectAlternateNames(certificate)
	i := slices.IndexFunc(names, a.subjects.MatchString)
	if i < 0 {
		return Signer{}, fmt.Errorf("its certificate is for %q", names)
	}
	return Signer{Issuer: a.Issuer, Subject: names[i]}, nil
}

// GenerateKey makes a cosign key pair with an empty password, readable only by its
// owner. It is safe to repeat: it never replaces a key, and restores a missing public half.
func GenerateKey(privatePath, publicPath string) error {
	_, publicErr := os.Stat(publicPath)
	if _, err := os.Stat(privatePath); errors.Is(err, fs.ErrNotExist) {
		if publicErr == nil {
			return fmt.Errorf("%s has no private key at %s; restore that file, or remove the public key to make a new pair", publicPath, privatePath)
		}
		pair, err := cosign.GenerateKeyPair(nil)
		if err != nil {
			return fmt.Errorf("generating the image key: %w", err)
		}
		// A crash between the two writes leaves the private key, from which the next call derives the public one.
		if err := createFile(privatePath, pair.PrivateBytes); err != nil {
			return err
		}
		return createFile(publicPath, pair.PublicBytes)
	}
	if publicErr == nil {
		return nil
	}
	key, err := loadPrivateKey(privatePath)
	if err != nil {
		return err
	}
	public, err := key.PublicKey()
	if err != nil {
		return err
	}
	text, err := cryptoutils.MarshalPublicKeyToPEM(public)
	if err != nil {
		return err
	}
	return createFile(publicPath, text)
}

// loadPrivateKey reads a cosign key whose password is empty or in COSIGN_PASSWORD.
func loadPrivateKey(path string) (signature.SignerVerifier, error) {
	text, err := readSmallFile(path, maxTrustFileBytes)
	if err != nil {
		return nil, fmt.Errorf("reading the signing key: %w", err)
	}
	text = decodeText(text)
	key, err := cosign.LoadPrivateKey(text, nil, nil)
	if password := os.Getenv("COSIGN_PASSWORD"); err != nil && password != "" {
		key, err = cosign.LoadPrivateKey(text, []byte(password), nil)
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be opened as a cosign private key (%w); if it has a password, set COSIGN_PASSWORD", filepath.Base(path), err)
	}
	return key, nil
}

// parsePublicKey reads one PEM public key.
func parsePublicKey(text []byte) (authority, error) {
	block, rest := pem.Decode(text)
	if block == nil || block.Type != "PUBLIC KEY" {
		return authority{}, errors.New(`it is not a PEM "PUBLIC KEY"; give the .pub file that cosign generate-key-pair writes`)
	}
	if bytes.Contains(rest, []byte("-----BEGIN")) {
		return authority{}, errors.New("it holds more than one key; give each its own file")
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return authority{}, err
	}
	return newKey(public)
}

// newKey makes the authority of a public key, which is identified by the SHA-256 of its DER form.
func newKey(public crypto.PublicKey) (authority, error) {
	der, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		return authority{}, err
	}
	usual, err := signature.LoadDefaultVerifier(public, *cosign.GetDefaultLoadOptions(nil)...)
	if err != nil {
		return authority{}, fmt.Errorf("cosign does not sign with such a key: %w", err)
	}
	// Older cosign releases hash with SHA-256 whatever the key's size.
	older, err := signature.LoadVerifier(public, crypto.SHA256)
	if err != nil {
		return authority{}, err
	}
	return authority{Key: digestOf(der).String(), verifiers: []signature.Verifier{usual, older}}, nil
}
