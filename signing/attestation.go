package signing

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"
)

// attested is a verified statement and who made it.
type attested struct {
	claim
	signer Signer
}

// attestationsOf turns statements into what policy sees: the newest first, without
// repeats, and bounded. A predicate that does not fit is nil; its type still shows.
func attestationsOf(statements []attested) []Attestation {
	type sized struct {
		Attestation
		raw json.RawMessage
	}
	var all []sized
	for _, s := range statements {
		if !slices.ContainsFunc(all, func(o sized) bool {
			return o.PredicateType == s.predicateType && o.Signer == s.signer && o.Time == s.time() && bytes.Equal(o.raw, s.predicate)
		}) {
			all = append(all, sized{Attestation{PredicateType: s.predicateType, Signer: s.signer, Time: s.time()}, s.predicate})
		}
	}
	slices.SortStableFunc(all, func(a, b sized) int { return cmp.Compare(b.Time, a.Time) })
	kept, room := []Attestation{}, maxPredicatesBytes
	for _, a := range all[:min(len(all), maxAttestations)] {
		if len(a.raw) <= min(room, maxPredicateBytes) {
			room -= len(a.raw)
			decoder := json.NewDecoder(bytes.NewReader(a.raw))
			decoder.UseNumber() // large integers keep their digits
			if decoder.Decode(&a.Predicate) != nil {
				a.Predicate = nil
			}
		}
		if text, err := json.Marshal(a.Predicate); err == nil && a.Predicate != nil {
			sum := sha256.Sum256(text)
			a.PredicateSHA256, a.PredicateBytes = hex.EncodeToString(sum[:]), int64(len(text))
		} else {
			a.Unread, a.PredicateBytes = true, int64(len(a.raw))
		}
		kept = append(kept, a.Attestation)
	}
	return kept
}

// time is when the predicate says that it was made, or else when a witness saw it.
func (c claim) time() string {
	type span struct{ FinishedOn, BuildFinishedOn, ScanFinishedOn, StartedOn, BuildStartedOn string }
	var p struct {
		RunDetails              struct{ Metadata span } // SLSA provenance 1
		Metadata                span                    // SLSA provenance 0.2, and scans
		Timestamp, TimeVerified string                  // cosign's custom type, OpenVEX, SLSA summaries
		CreationInfo            struct{ Created string }
	}
	_ = json.Unmarshal(c.predicate, &p) // a member of another shape stays empty
	for _, text := range []string{
		p.RunDetails.Metadata.FinishedOn, p.Metadata.BuildFinishedOn, p.Metadata.ScanFinishedOn,
		p.RunDetails.Metadata.StartedOn, p.Metadata.BuildStartedOn, p.Timestamp, p.TimeVerified, p.CreationInfo.Created,
	} {
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			return at.UTC().Format(time.RFC3339)
		}
	}
	if c.witnessed.IsZero() {
		return ""
	}
	return c.witnessed.UTC().Format(time.RFC3339)
}
