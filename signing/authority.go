package signing

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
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
