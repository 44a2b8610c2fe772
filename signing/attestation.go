package signing

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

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
	if c.timestamp.IsZero() {
		return ""
	}
	return c.timestamp.UTC().Format(time.RFC3339)
}
