package audit

import (
	"errors"
	"fmt"

	"github.com/transparency-dev/formats/proof"
	"golang.org/x/mod/sumdb/tlog"
)

// Receipt proves that a leaf is in the log. Its text is a C2SP tlog-proof whose
// extra data is the leaf.
type Receipt struct {
	Index int64
	// Leaf is the leaf as it was hashed.
	Leaf []byte
	// Proof is the RFC 6962 inclusion proof, from the leaf's sibling upwards.
	Proof [][32]byte
	// Checkpoint is the signed note of the tree that Proof leads to.
	Checkpoint []byte
}

// ParseReceipt reads the text of a receipt. It proves nothing: [Receipt.Verify] does.
func ParseReceipt(data []byte) (Receipt, error) {
	var p proof.TLogProof
	if err := p.Unmarshal(normalize(data)); err != nil || len(p.ExtraData) == 0 || p.Index >= 1<<60 {
		return Receipt{}, errors.New(`this is not a receipt; save the "receipt" member of a decision as plain text`)
	}
	return Receipt{Index: int64(p.Index), Leaf: p.ExtraData, Proof: p.Hashes, Checkpoint: p.Checkpoint}, nil
}

// String returns the receipt as [ParseReceipt] reads it.
func (r Receipt) String() string {
	return string(proof.TLogProof{Index: uint64(r.Index), Hashes: r.Proof, Checkpoint: r.Checkpoint, ExtraData: r.Leaf}.Marshal())
}

// Verify checks the signature and the proof, and returns the leaf that they prove.
func (r Receipt) Verify(key Key) (Leaf, error) {
	checkpoint, err := r.included()
	if err != nil {
		return Leaf{}, err
	}
	if err := checkpoint.Verify(key); err != nil {
		return Leaf{}, err
	}
	return ParseLeaf(r.Leaf)
}

// included checks the proof, and returns the checkpoint with its signature unchecked.
func (r Receipt) included() (Checkpoint, error) {
	checkpoint, err := ParseCheckpoint(r.Checkpoint)
	if err != nil {
		return Checkpoint{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	path := make(tlog.RecordProof, len(r.Proof))
	for i, hash := range r.Proof {
		path[i] = hash
	}
	if tlog.CheckRecord(path, checkpoint.Size, checkpoint.Root, r.Index, tlog.RecordHash(r.Leaf)) != nil {
		return Checkpoint{}, fmt.Errorf("%w: the receipt's proof does not lead from record %d to its checkpoint", ErrInvalid, r.Index)
	}
	return checkpoint, nil
}
