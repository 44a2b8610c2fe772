package audit

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	cosignature "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"
)

type cosigner struct {
	key    string
	signer note.Signer
}

func newCosigner(name string) cosigner {
	private, public, err := note.GenerateKey(rand.NewChaCha8([32]byte{name[0]}), name)
	must(0, err)
	return cosigner{must(cosignature.VKeyToCosignatureV1(public)), must(cosignature.NewSignerForCosignatureV1(private))}
}

func (c cosigner) cosign(checkpoint []byte, owner holder) Checkpoint {
	return must(ParseCheckpoint(must(note.Sign(must(note.Open(checkpoint, note.VerifierList(owner.key.verifier))), c.signer))))
}

func TestAQuorumReachesAsFarAsEnoughOfItsWitnessesDo(t *testing.T) {
	owner, a, b, c := newHolder(1), newCosigner("a"), newCosigner("b"), newCosigner("c")
	log := begin(owner)
	var cosigned []Checkpoint
	for _, w := range []cosigner{a, b, c} {
		cosigned = append(cosigned, w.cosign(log.add(Leaf{Kind: KindConfig}).sign(owner, ""), owner))
	}
	evidence := log.add(Leaf{Kind: KindConfig}).evidence(owner)
	witnesses := fmt.Sprintf("witness A %s\nwitness B %s\nwitness C %s\nwitness D %s\n", a.key, b.key, c.key, newCosigner("d").key)
	verify := func(quorum string, kept ...Checkpoint) (Report, error) {
		policy := must(ParseWitnessPolicy([]byte(witnesses + quorum)))
		return VerifyEvidence(bytes.NewReader(evidence), Trust{Key: &owner.key, Checkpoints: kept, Witnesses: policy}, nil)
	}
	for quorum, want := range map[string]int64{
		"quorum A": 2, "group g any A B C D\nquorum g": 4, "group g 2 A B C D\nquorum g": 3, "group g all A B C\nquorum g": 2,
		"group ours any A C\ngroup g all ours B\nquorum g": 3, "quorum D": 0, "group g all C D\nquorum g": 0,
	} {
		report, err := verify(quorum, cosigned...)
		if want == 0 && !errors.Is(err, ErrInvalid) || want > 0 && (err != nil || report.Cosigned.Records != want || report.Unwitnessed != 5-want) {
			t.Errorf("%q: got %+v, %v", quorum, report, err)
		}
	}
	otherHistory := a.cosign(begin(owner).add(Leaf{Kind: KindToken}).sign(owner, ""), owner)
	if _, err := verify("quorum A", otherHistory); !errors.Is(err, ErrInvalid) {
		t.Errorf("the cosignature of another history: %v", err)
	}
	for text, want := range map[string]string{"quorum none": "needs no witness", "group g 0 A\nquorum g": "needs no witness", "": "quorum", "quorum E": "not found"} {
		if _, err := ParseWitnessPolicy([]byte(witnesses + text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzWitnessPolicy(f *testing.F) {
	f.Add("# ours\r\nwitness A " + newCosigner("a").key + "\r\ngroup g any A\nquorum g")
	owner := newHolder(1)
	evidence := begin(owner).evidence(owner)
	f.Fuzz(func(t *testing.T, text string) {
		if policy, err := ParseWitnessPolicy([]byte(text)); err == nil {
			if _, err := VerifyEvidence(bytes.NewReader(evidence), Trust{Witnesses: policy}, nil); err == nil {
				t.Error("a log that nobody cosigned has a quorum")
			}
		}
	})
}
