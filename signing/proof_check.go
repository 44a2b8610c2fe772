package signing

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// proofCheck checks the proofs of one digest against the trust rules that cover it.
type proofCheck struct {
	// The checks add to the reasons, and count as unread a trusted signer's proof whose statement cannot be read.
	fetchedProofs
	digest v1.Hash
	// name, if set, is the tag that a signature must have been made for.
	name string

	signers  []Signer
	attested []attested
}

// decide accepts the image when the signers of one file meet the highest threshold
// of all that cover it. So a broad file cannot weaken a strict one.
func (pc *proofCheck) decide(ctx context.Context, rules []*rule) error {
	need, have := 1, 0
	for _, r := range rules {
		if need = max(need, r.Threshold); r.Threshold > len(r.Authorities) {
			pc.reasons = append(pc.reasons, fmt.Errorf("%s asks for %d distinct signers and lists %d", r.File, r.Threshold, len(r.Authorities)))
		}
		have = max(have, pc.count(ctx, r))
	}
	if err := ctx.Err(); err != nil {
		return refuse(Unreachable, err, "could not have its signatures checked in time; try again later, or remove those that are not needed")
	}
	if have >= need {
		return nil
	}
	// The signature may be where the registry failed, so this is never "not signed".
	if err := pc.failure(legacySignature, legacyAttestation, sigstoreBundle); err != nil {
		return err
	}
	cause := errors.Join(pc.reasons...)
	if cause == nil && len(pc.proofs) == 0 {
		cause = errors.New("no signature, attestation or bundle was found")
	}
	if have > 0 {
		return refuse(NotSigned, cause, "is signed by %d of the %d trusted signers that it needs; have the others sign it", have, need)
	}
	return refuse(NotSigned, cause,
		`has no signature from a trusted key or identity; sign it with "sallyport image sign", or name its signer in a file under trust/`)
}

// count returns how many of a rule's entries signed. A proof counts for the first
// entry that accepts it, so a signer who matches several is still one signer.
func (pc *proofCheck) count(ctx context.Context, r *rule) int {
	signed := map[int]bool{}
	for n, p := range pc.proofs {
		var failures []error
		for i, a := range r.Authorities {
			if ctx.Err() != nil {
				return 0
			}
			signer, c, err := a.check(ctx, p, pc.digest)
			if errors.Is(err, errBadStatement) {
				pc.unread++
			}
			if err != nil {
				failures = append(failures, fmt.Errorf("%s %d is not from %s of %s: %w", p.form, n+1, a.Key+a.Subject+a.SubjectRegexp, r.File, err))
				continue
			}
			failures = nil
			if err := pc.accept(signer, c); err != nil {
				failures = []error{fmt.Errorf("%s %d verifies, but %w", p.form, n+1, err)}
			} else {
				signed[i] = true
			}
			break
		}
		pc.reasons = append(pc.reasons, failures...)
	}
	return len(signed)
}

// accept keeps a verified claim, and says why if it is not a signature of this image.
func (pc *proofCheck) accept(signer Signer, c claim) error {
	if !c.isSignature() {
		pc.attested = append(pc.attested, attested{c, signer})
		return fmt.Errorf("is an attestation of type %q, which does not sign the image", c.predicateType)
	}
	if pc.name != "" && c.name != pc.name {
		return fmt.Errorf("was not made for the name %s", pc.name)
	}
	if !slices.Contains(pc.signers, signer) {
		pc.signers = append(pc.signers, signer)
	}
	return nil
}

// attested is a verified statement and who made it.
type attested struct {
	claim
	signer Signer
}

// attestationsOf turns statements into what policy sees: the newest first, without repeats.
// A predicate that is past a limit is left out and marked as unread.
func attestationsOf(statements []attested) []Attestation {
	all := []Attestation{}
	for _, s := range statements {
		// Marshalling gives the very bytes that any JSON document with the predicate in it will hold.
		text, err := json.Marshal(json.RawMessage(bytes.ToValidUTF8(s.predicate, []byte("\uFFFD"))))
		a := Attestation{
			PredicateType: s.predicateType, Signer: s.signer, Time: s.time(),
			Predicate: json.RawMessage(text), PredicateSHA256: digestOf(text).Hex, PredicateBytes: int64(len(text)), Unread: err != nil,
		}
		if !slices.ContainsFunc(all, func(o Attestation) bool {
			return o.PredicateType == a.PredicateType && o.Signer == a.Signer && o.Time == a.Time && o.PredicateSHA256 == a.PredicateSHA256
		}) {
			all = append(all, a)
		}
	}
	slices.SortStableFunc(all, func(a, b Attestation) int { return cmp.Compare(b.Time, a.Time) })
	remaining := int64(maxPredicatesBytes)
	for i := range all {
		if a := &all[i]; a.Unread || a.PredicateBytes > min(remaining, maxPredicateBytes) {
			a.Predicate, a.PredicateSHA256, a.Unread = nil, "", true
		} else {
			remaining -= a.PredicateBytes
		}
	}
	return all
}

// predicateBytes is the memory that the image's predicates take.
func (i *Image) predicateBytes() (total int64) {
	for _, a := range i.Attestations {
		if !a.Unread {
			total += a.PredicateBytes
		}
	}
	return total
}

// time is when the predicate says that it was made, or else its time in a transparency log or a signed timestamp.
func (c claim) time() string {
	if own := PredicateTime(c.predicate); own != "" || c.timestamp.IsZero() {
		return own
	}
	return c.timestamp.UTC().Format(time.RFC3339)
}

// PredicateTime returns when a predicate says that it was made, in RFC 3339 and UTC, or "" if it does not.
func PredicateTime(predicate []byte) string {
	type span struct{ FinishedOn, BuildFinishedOn, ScanFinishedOn, StartedOn, BuildStartedOn string }
	var p struct {
		RunDetails              struct{ Metadata span } // SLSA provenance 1
		Metadata                span                    // SLSA provenance 0.2, and scans
		Timestamp, TimeVerified string                  // cosign's custom type, OpenVEX, SLSA summaries
		CreationInfo            struct{ Created string }
	}
	_ = json.Unmarshal(predicate, &p) // a member of another shape stays empty
	for _, text := range []string{
		p.RunDetails.Metadata.FinishedOn, p.Metadata.BuildFinishedOn, p.Metadata.ScanFinishedOn,
		p.RunDetails.Metadata.StartedOn, p.Metadata.BuildStartedOn, p.Timestamp, p.TimeVerified, p.CreationInfo.Created,
	} {
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			return at.UTC().Format(time.RFC3339)
		}
	}
	return ""
}
