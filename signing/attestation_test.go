package signing

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

func TestAPredicatePastALimitIsMarkedUnread(t *testing.T) {
	var statements []attested
	for i, size := range []int{maxPredicateBytes + 1, maxPredicateBytes, maxPredicateBytes - 10, 11, 10} {
		text := `"` + strings.Repeat("x", size-2) + `"`
		statements = append(statements, attested{claim: claim{predicateType: fmt.Sprint(i), predicate: json.RawMessage(text)}})
	}
	var unread []bool
	for _, a := range attestationsOf(statements) {
		unread = append(unread, a.Unread)
		if a.Unread != (a.Predicate == nil) || a.Unread != (a.PredicateSHA256 == "") || a.PredicateBytes == 0 {
			t.Errorf("%s: unread %t, digest %q, %d bytes", a.PredicateType, a.Unread, a.PredicateSHA256, a.PredicateBytes)
		}
	}
	if diff := cmp.Diff([]bool{true, false, false, true, false}, unread); diff != "" {
		t.Error(diff)
	}
}

func TestAPredicatesDigestIsThatOfItsJSON(t *testing.T) {
	a := attestationsOf([]attested{{claim: claim{predicate: json.RawMessage("{ \"b\": \"<\xff\",\n\"a\": 1.0 }")}}})[0]
	if text := must(json.Marshal(a.Predicate)); a.PredicateSHA256 != digestOf(text).Hex || a.PredicateBytes != int64(len(text)) {
		t.Errorf("%+v does not describe %s", a, text)
	}
}

func TestNoAttestationIsSilentlyDropped(t *testing.T) {
	s := newSite(t, signingtest.Options{Referrers: true})
	digest := s.pushSigned()
	proofs := []signingtest.Proof{s.key.Bundle(digest, "bundled", nil)}
	for i := range 40 {
		proofs = append(proofs, s.key.Attestation(digest, fmt.Sprint("type", i), map[string]int{"n": i}))
	}
	s.attach(digest, proofs...)
	want := func(what string, listed, unread int) {
		t.Helper()
		s.verifier = nil
		if image := s.passes(s.app()); len(image.Attestations) != listed || image.UnreadAttestations != unread {
			t.Errorf("%s: %d listed and %d unread, want %d and %d", what, len(image.Attestations), image.UnreadAttestations, listed, unread)
		}
	}
	want("many", 41, 0)
	s.on(digestOf(proofs[1].Content).Hex, status(http.StatusNotFound))
	want("a missing blob", 40, 1)
	s.on(digestOf(proofs[0].Content).Hex, status(http.StatusOK))
	want("a damaged blob", 40, 1)
	s.on(".att", status(http.StatusOK))
	want("a malformed manifest", 1, 1)
	s.on("/manifests/sha256:", status(http.StatusNotFound))
	want("a listed bundle that is gone", 40, 1)
	s.registry.Intercept(nil)
	s.attach(digest, s.key.Attestation(digest, strings.Repeat("x", maxTypeBytes+1), map[string]int{}),
		s.key.Attestation(digest, "huge", map[string]string{"x": strings.Repeat("x", maxProofBytes*3/4)}))
	want("past the limits", 41, 2)

	s.on("/referrers/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"manifests": [{"digest": "`) })
	s.verifier = nil
	s.refuses(s.app(), Invalid, "list of referrers is malformed")
}
