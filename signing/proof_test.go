package signing

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

type signFunc func(by *signingtest.Signer, digest string) signingtest.Proof

// eachForm runs a test for every way in which cosign signs an image.
func eachForm(t *testing.T, test func(t *testing.T, s *site, sign signFunc)) {
	bundle := func(by *signingtest.Signer, digest string) signingtest.Proof { return by.Bundle(digest, signType, nil) }
	for name, form := range map[string]struct {
		referrers bool
		sign      signFunc
	}{
		"signature":           {false, (*signingtest.Signer).Signature},
		"attestation":         {false, func(by *signingtest.Signer, d string) signingtest.Proof { return by.Attestation(d, signType, nil) }},
		"bundle by tag":       {false, bundle},
		"bundle by referrers": {true, bundle},
	} {
		t.Run(name, func(t *testing.T) { test(t, newSite(t, signingtest.Options{Referrers: form.referrers}), form.sign) })
	}
}

func TestOnlyATrustedSignatureOverTheDigestCounts(t *testing.T) {
	eachForm(t, func(t *testing.T, s *site, sign signFunc) {
		other := s.push()
		digest := s.push()
		s.refuses(s.app(), NotSigned, "no signature, attestation or bundle was found")

		s.attach(digest, sign(signingtest.NewKey(), digest))
		s.refuses(s.app(), NotSigned, "is not from "+s.key.Fingerprint())

		s.attach(digest, sign(s.key, other))
		s.refuses(s.app(), NotSigned, "digest")

		s.attach(digest, sign(s.key, digest))
		image := s.passes(s.app())
		if diff := cmp.Diff([]Signer{{Key: s.key.Fingerprint()}}, image.Signers); diff != "" || image.Manifest != digest || len(image.Attestations) > 0 {
			t.Errorf("verified %+v: %s", image, diff)
		}
	})
}

func TestAnAttestationIsNotASignature(t *testing.T) {
	for name, test := range map[string]struct {
		proof signFunc
		words string
	}{
		"attestation": {func(by *signingtest.Signer, d string) signingtest.Proof { return by.Attestation(d, provenance, nil) }, "does not sign the image"},
		"bundle":      {func(by *signingtest.Signer, d string) signingtest.Proof { return by.Bundle(d, provenance, nil) }, "does not sign the image"},
		"annotated as one": {func(by *signingtest.Signer, d string) signingtest.Proof {
			p := by.Attestation(d, provenance, nil)
			p.Annotations["predicateType"] = signType
			return p
		}, "does not sign the image"},
		"filed as one": {func(by *signingtest.Signer, d string) signingtest.Proof {
			p := by.Attestation(d, provenance, nil)
			p.Suffix = ".sig"
			return p
		}, "signature 1 is not from"},
		"payload of another type": {func(by *signingtest.Signer, d string) signingtest.Proof {
			return by.Payload(fmt.Appendf(nil, `{"critical":{"image":{"docker-manifest-digest":%q},"type":"review"}}`, d))
		}, "not an image signature"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, signingtest.Options{})
			digest := s.push()
			s.attach(digest, test.proof(s.key, digest))
			s.refuses(s.app(), NotSigned, test.words)
		})
	}
}

func TestAttestationsCarryTheirSignedType(t *testing.T) {
	s := newSite(t, signingtest.Options{Referrers: true})
	other := s.push()
	digest := s.pushSigned()
	scan := s.key.Attestation(digest, "https://example.test/scan", map[string]any{"Timestamp": "2025-01-02T03:00:00+01:00", "n": 1<<53 + 1})
	scan.Annotations["predicateType"] = provenance
	built := map[string]any{"runDetails": map[string]any{"metadata": map[string]any{"finishedOn": "2025-06-01T00:00:00Z"}}}
	s.attach(digest, scan, scan, s.key.Bundle(digest, provenance, built), s.key.Bundle(digest, "https://example.test/undated", nil),
		signingtest.NewKey().Bundle(digest, provenance, nil), s.key.Attestation(other, provenance, nil))

	by := Signer{Key: s.key.Fingerprint()}
	attestation := func(predicateType, predicate, time string) Attestation {
		return Attestation{predicateType, json.RawMessage(predicate), digestOf([]byte(predicate)).Hex, int64(len(predicate)), false, by, time}
	}
	want := []Attestation{
		attestation(provenance, string(must(json.Marshal(built))), "2025-06-01T00:00:00Z"),
		attestation("https://example.test/scan", `{"Timestamp":"2025-01-02T03:00:00+01:00","n":9007199254740993}`, "2025-01-02T02:00:00Z"),
		attestation("https://example.test/undated", "{}", ""),
	}
	if diff := cmp.Diff(want, s.passes(s.app()).Attestations); diff != "" {
		t.Error(diff)
	}
}

func TestThresholdCountsDistinctSigners(t *testing.T) {
	eachForm(t, func(t *testing.T, s *site, sign signFunc) {
		second := signingtest.NewKey()
		s.write("keys/second.pub", string(second.PublicKey()))
		s.write("keys/copy.pub", "a copy\n"+string(s.key.PublicKey()))
		s.trust("keys: [keys/team.pub, keys/copy.pub, keys/second.pub]", "threshold: 2")
		digest := s.pushSigned()
		s.attach(digest, sign(s.key, digest), second.Attestation(digest, provenance, nil))
		s.refuses(s.app(), NotSigned, "signed by 1 of the 2")

		s.write("trust/broad.yaml", fmt.Sprintf("repositories: [%q]\nkeys: [keys/team.pub]", s.registry.Host+"/**"))
		s.refuses(s.app(), NotSigned, "signed by 1 of the 2")

		s.attach(digest, sign(second, digest))
		if signers := s.passes(s.app()).Signers; len(signers) != 2 {
			t.Errorf("signers = %v", signers)
		}

		s.trust("keys: [keys/team.pub]", "threshold: 2")
		s.refuses(s.app(), NotSigned, "asks for 2 distinct signers and lists 1")
	})
}

const (
	issuer  = "https://issuer.example"
	builder = "builder@team.example"
)

func (s *site) trustIdentity(fields string, more ...string) {
	s.trust(append(more, "trusted_root: keys/root.json", "identities: [{"+fields+"}]")...)
}

func TestKeylessIdentities(t *testing.T) {
	sigstore, logs := signingtest.NewSigstore(), signingtest.Services{Log: true, CertificateLog: true}
	// As in use, the certificate has expired by the time of verification.
	signed := time.Now().Add(-30 * time.Minute)
	signer := sigstore.Identity(issuer, builder, logs, signed, signed)
	eachForm(t, func(t *testing.T, s *site, sign signFunc) {
		s.write("keys/root.json", string(sigstore.TrustedRoot(logs)))
		digest := s.push()
		s.attach(digest, sign(signer, digest), signer.Bundle(digest, provenance, nil))
		for _, right := range []string{"subject: " + builder, `subject_regexp: '.*@team\.example'`, `subject_regexp: '^builder@team\.example$'`} {
			s.trustIdentity("issuer: '" + issuer + "', " + right)
			image := s.passes(s.app())
			if diff := cmp.Diff([]Signer{{Issuer: issuer, Subject: builder}}, image.Signers); diff != "" {
				t.Error(diff)
			}
			if got := image.Attestations[0].Time; got != signed.UTC().Format(time.RFC3339) {
				t.Errorf("the attestation's time is %q, not the log's", got)
			}
		}
		for _, wrong := range []string{
			"subject: other@team.example", "subject: builder@team", "subject: builder@team.exampl.", "subject: '.*'",
			"subject_regexp: builder", `subject_regexp: 'team\.example'`, "subject_regexp: 'builder|other'",
		} {
			s.trustIdentity("issuer: '" + issuer + "', " + wrong)
			s.refuses(s.app(), NotSigned, builder)
		}
		s.trustIdentity("issuer: 'https://issuer', subject: " + builder)
		s.refuses(s.app(), NotSigned, issuer)

		s.trust("threshold: 2", "trusted_root: keys/root.json",
			fmt.Sprintf("identities: [{issuer: %[1]q, subject_regexp: '.*'}, {issuer: %[1]q, subject: %[2]s}]", issuer, builder))
		s.attach(digest, sign(signer, digest))
		s.refuses(s.app(), NotSigned, "signed by 1 of the 2")

		s.trustIdentity("issuer: '" + issuer + "', subject: " + builder)
		s.write("keys/root.json", string(signingtest.NewSigstore().TrustedRoot(logs)))
		s.refuses(s.app(), NotSigned, "is not from "+builder)
	})
}

func TestKeylessNeedsWhatTheRootLists(t *testing.T) {
	type services = signingtest.Services
	sigstore, all := signingtest.NewSigstore(), services{Log: true, CertificateLog: true, Timestamps: true}
	now := time.Now().Add(-time.Minute)
	for name, test := range map[string]struct {
		listed, used services
		issued       time.Time
		passes       bool
	}{
		"all":                        {all, all, now, true},
		"no timestamp beside a log":  {all, services{Log: true, CertificateLog: true}, now, true},
		"timestamp alone":            {services{Timestamps: true}, services{Timestamps: true}, now, true},
		"not in the log":             {all, services{CertificateLog: true, Timestamps: true}, now, false},
		"not in the certificate log": {all, services{Log: true, Timestamps: true}, now, false},
		"no witness":                 {services{Timestamps: true}, services{}, now, false},
		"signed after expiry":        {all, all, now.Add(-20 * time.Minute), false},
	} {
		t.Run(name, func(t *testing.T) {
			eachForm(t, func(_ *testing.T, s *site, sign signFunc) {
				s.write("keys/root.json", string(sigstore.TrustedRoot(test.listed)))
				s.trustIdentity("issuer: '" + issuer + "', subject: " + builder)
				digest := s.push()
				s.attach(digest, sign(sigstore.Identity(issuer, builder, test.used, test.issued, now), digest))
				if test.passes {
					s.passes(s.app())
				} else {
					s.refuses(s.app(), NotSigned, "is not from "+builder)
				}
			})
		})
	}
}

func TestMalformedProofsDoNotHideAGoodOne(t *testing.T) {
	sigstore, logs, now := signingtest.NewSigstore(), signingtest.Services{Log: true}, time.Now()
	signer := sigstore.Identity(issuer, builder, logs, now, now)
	s := newSite(t, signingtest.Options{})
	s.write("keys/root.json", string(sigstore.TrustedRoot(logs)))
	s.trustIdentity("issuer: '"+issuer+"', subject: "+builder, "keys: [keys/team.pub]")
	digest := s.push()
	for key, value := range map[string]string{"bundle": `{"Payload":{"body":7}}`, "certificate": "junk", "rfc3161timestamp": "["} {
		p := signer.Signature(digest)
		p.Annotations["dev.sigstore.cosign/"+key] = value
		s.attach(digest, p)
	}
	for _, content := range []string{"null", "{}", "\xff"} {
		for _, p := range []signingtest.Proof{signer.Bundle(digest, signType, nil), signer.Attestation(digest, signType, nil)} {
			p.Content = []byte(content)
			s.attach(digest, p)
		}
	}
	s.refuses(s.app(), NotSigned, "it is malformed")
	s.attach(digest, signer.Signature(digest))
	s.passes(s.app())
}

func FuzzProof(f *testing.F) {
	key, digest := signingtest.NewKey(), digestOf([]byte("signed"))
	trusted := must(parsePublicKey(key.PublicKey()))
	for _, p := range []signingtest.Proof{key.Signature(digest.String()), key.Attestation(digest.String(), signType, nil), key.Bundle(digest.String(), signType, nil)} {
		f.Add(p.Content, p.Annotations["dev.cosignproject.cosign/signature"])
	}
	f.Fuzz(func(t *testing.T, content []byte, sig string) {
		for _, form := range []form{legacySignature, legacyAttestation, sigstoreBundle} {
			p := proof{form, content, map[string]string{"dev.cosignproject.cosign/signature": sig}}
			if _, _, err := trusted.check(t.Context(), p, digestOf([]byte("never signed"))); err == nil {
				t.Errorf("a %s passed for a digest that was never signed", form)
			}
		}
	})
}
