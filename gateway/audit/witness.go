package audit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	cosignature "github.com/transparency-dev/formats/note"
	"github.com/transparency-dev/formats/witness"
	"golang.org/x/mod/sumdb/note"
)

// WitnessPolicy says which witnesses must have cosigned a log.
type WitnessPolicy struct{ quorum witness.Group }

// ParseWitnessPolicy reads lines of "witness NAME KEY [URL]", "group NAME N MEMBER..." and one "quorum NAME".
func ParseWitnessPolicy(data []byte) (*WitnessPolicy, error) {
	var text strings.Builder
	for line := range strings.Lines(string(normalize(data))) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 3 && words[0] == "witness" {
			words = append(words, "unused") // the library wants the URL, which only a log needs
		}
		text.WriteString(strings.Join(words, " ") + "\n")
	}
	quorum, err := witness.ParsePolicy([]byte(text.String()))
	if err != nil {
		return nil, fmt.Errorf("this is not a witness policy: %w", err)
	}
	if quorum.Satisfied(nil) {
		return nil, errors.New("its quorum needs no witness, so it would check nothing")
	}
	return &WitnessPolicy{quorum}, nil
}

// Cosigned is how many of a log's records a witness or a quorum has cosigned, and when.
type Cosigned struct {
	Records int64     `json:"records"`
	Time    time.Time `json:"time"`
}

// CosignedBy returns what the cosignature of one witness on c says; the zero value if it has none.
func (c Checkpoint) CosignedBy(witnessKey note.Verifier) Cosigned {
	signed, err := note.Open(c.Note, note.VerifierList(witnessKey))
	if err != nil {
		return Cosigned{}
	}
	at, _ := cosignature.CoSigV1Timestamp(signed.Sigs[0]) // a cosignature that verifies has one
	return Cosigned{Records: c.Size, Time: at.UTC()}
}

// reach returns how far a witness, or a group's quorum, has cosigned. The checkpoints must be those of one
// log, so that whoever cosigned one has cosigned all before it.
func reach(member any, checkpoints []Checkpoint) Cosigned {
	var all []Cosigned
	needed := 1
	switch member := member.(type) {
	case witness.Witness:
		for _, c := range checkpoints {
			all = append(all, c.CosignedBy(member.Key))
		}
	case witness.Group:
		needed = member.N
		for _, inner := range member.Components {
			all = append(all, reach(inner, checkpoints))
		}
	}
	if needed < 1 || len(all) < needed {
		return Cosigned{}
	}
	slices.SortFunc(all, func(a, b Cosigned) int { return cmp.Or(cmp.Compare(b.Records, a.Records), a.Time.Compare(b.Time)) })
	return all[needed-1]
}
