package audit

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/tree"
)

// HandoverPrefix begins the extension line in which a key's last checkpoint names the next key.
const HandoverPrefix = "next-key "

// Trust holds the key and the proofs that the auditor obtained independently of the log.
type Trust struct {
	// Key is any key that the log has had. Without one, the log is checked only against itself.
	Key *Key
	// Checkpoints and Receipts were handed out earlier. The log must extend them all.
	// Without any, a log that was shortened or rewritten by the key's holder passes.
	Checkpoints []Checkpoint
	Receipts    []Receipt
	// Witnesses, if not nil, must have cosigned some of the log.
	Witnesses *WitnessPolicy
}

// Witnessed is the size of the largest checkpoint in t; 0 if there is none.
func (t Trust) Witnessed() (size int64) {
	for _, c := range t.Checkpoints {
		size = max(size, c.Size)
	}
	for _, receipt := range t.Receipts {
		c, _ := ParseCheckpoint(receipt.Checkpoint) // a malformed one has no size
		size = max(size, c.Size)
	}
	return size
}

// Report describes a log that passed.
type Report struct {
	Origin string `json:"origin"`
	// Records counts those that were checked: all, unless there is a Selection.
	Records    int64      `json:"records"`
	Selection  *Selection `json:"selection,omitempty"`
	Checkpoint string     `json:"checkpoint"`
	// Payloads counts those checked against their commitments, and Erased the records that have lost theirs.
	Payloads int64 `json:"payloads"`
	Erased   int64 `json:"erased"`
	// Unfinished counts the allowed actions that have no outcome yet.
	Unfinished int `json:"unfinished"`
	// Keys are the log's keys, oldest first.
	Keys []string `json:"keys"`
	// Restores holds the index of each record that follows a restored backup.
	Restores []int64 `json:"restores"`
	// KeyTrusted is false when no key was given.
	KeyTrusted bool `json:"key_trusted"`
	// Witnessed is the size of the largest checkpoint given; 0 when there was none.
	Witnessed int64 `json:"witnessed"`
	// Cosigned is nil without [Trust.Witnesses]. Unwitnessed then counts the records that were checked and lie past it.
	Cosigned    *Cosigned `json:"cosigned,omitempty"`
	Unwitnessed int64     `json:"unwitnessed,omitempty"`
}

// Verifier checks a whole log, one record after another, in little memory.
type Verifier struct {
	trusted *Key
	// earlier holds the auditor's checkpoints, sorted by size. Those before index next have been compared.
	earlier []Checkpoint
	next    int

	edge tree.Edge
	keys []Key
	// missing has the records that lack payloads which no erasure has explained yet.
	missing    indexSet
	streams    streamEnds
	unfinished map[string]bool
	report     Report
}

// NewVerifier returns a Verifier that expects record 0. Cosigned are the checkpoints that the log keeps of its witnesses.
func NewVerifier(trust Trust, cosigned ...Checkpoint) (*Verifier, error) {
	v := &Verifier{trusted: trust.Key, earlier: slices.Concat(trust.Checkpoints, cosigned), unfinished: map[string]bool{}, streams: streamEnds{}}
	v.report.Witnessed = trust.Witnessed()
	for _, receipt := range trust.Receipts {
		checkpoint, err := receipt.included()
		if err != nil {
			return nil, err
		}
		v.earlier = append(v.earlier, checkpoint)
	}
	slices.SortFunc(v.earlier, func(a, b Checkpoint) int { return cmp.Compare(a.Size, b.Size) })
	if trust.Witnesses != nil {
		// This holds once every one of those checkpoints has been compared with the records.
		if v.report.Cosigned = new(reach(trust.Witnesses.quorum, v.earlier)); v.report.Cosigned.Records == 0 {
			return nil, invalid("no checkpoint of this log is cosigned by a quorum of the policy's witnesses")
		}
	}
	return v, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Add checks the next record, which must have all its payloads unless they were
// erased. It uses r.Bytes and ignores r.Leaf. Nothing is proved before [Verifier.Finish].
func (v *Verifier) Add(r Record) error { return v.add(&r) }

// add fills in r.Leaf.
func (v *Verifier) add(r *Record) (err error) {
	if r.Index != v.edge.Size() {
		return invalid("record %d is missing; record %d stands in its place", v.edge.Size(), r.Index)
	}
	if r.Leaf, err = ParseLeaf(r.Bytes); err != nil {
		return invalid("record %d: %v", r.Index, err)
	}
	if err := v.checkKey(*r); err != nil {
		return err
	}
	if err := v.checkPayloads(*r); err != nil {
		return err
	}
	if v.report.Selection != nil {
		if err := v.streams.add(*r); err != nil {
			return err
		}
	}
	if v.report.Records++; v.report.Cosigned != nil && r.Index >= v.report.Cosigned.Records {
		v.report.Unwitnessed++
	}
	if r.Leaf.Executes {
		v.unfinished[r.Leaf.ID] = true
	} else if r.Leaf.Kind == KindOutcome {
		delete(v.unfinished, r.Leaf.Parent)
	}
	v.edge.Append(tlog.RecordHash(r.Bytes))
	return v.compareEarlier()
}

func (v *Verifier) compareEarlier() error {
	for ; v.next < len(v.earlier) && v.earlier[v.next].Size == v.edge.Size(); v.next++ {
		if v.earlier[v.next].Root != v.edge.Root() {
			return invalid("the first %d records are not those of the checkpoint kept from before%s", v.edge.Size(), v.restoreHint())
		}
	}
	return nil
}

// checkKey extends the chain of keys: each must be named by the one before, at exactly this index.
func (v *Verifier) checkKey(r Record) error {
	if r.Leaf.Kind != KindKey {
		if r.Index == 0 {
			return invalid("record 0 does not name the log's key")
		}
		return nil
	}
	key, err := ParseKey([]byte(r.Leaf.Key))
	if err != nil {
		return invalid("record %d: %v", r.Index, err)
	}
	if r.Index > 0 {
		old := v.keys[len(v.keys)-1]
		handover, err := ParseCheckpoint([]byte(r.Leaf.Handover))
		if err != nil || handover.Verify(old) != nil || handover.extension != HandoverPrefix+key.String()+"\n" {
			return invalid("the key in record %d was not handed over by the key before it", r.Index)
		}
		if handover.Size != v.edge.Size() || handover.Root != v.edge.Root() {
			return invalid("the first %d records are not those of the checkpoint that the old key signed last", r.Index)
		}
		if key.Origin() != old.Origin() {
			v.report.Restores = append(v.report.Restores, r.Index)
		}
	}
	v.keys = append(v.keys, key)
	return nil
}

func (v *Verifier) checkPayloads(r Record) error {
	if err := r.CheckPayloads(); err != nil {
		return err
	}
	v.report.Payloads += int64(len(r.Payloads))
	if len(r.Payloads) < len(r.Leaf.Payloads) && (v.report.Selection == nil || !mayWithhold(r)) {
		if !r.Leaf.Erasable() {
			return invalid("record %d has lost a payload, and its kind is never erased", r.Index)
		}
		v.missing.add(r.Index)
		v.report.Erased++
	}
	if r.Leaf.Kind != KindErasure {
		return nil
	}
	from := int64(0)
	for _, span := range r.Leaf.Erases {
		if span[0] < from || span[1] < span[0] || span[1] >= r.Index {
			return invalid("erasure %d does not list earlier records in order", r.Index)
		}
		v.missing.remove(span[0], span[1])
		from = span[1] + 1
	}
	return nil
}

// Finish checks the records added against the log's own checkpoint and against the [Trust].
func (v *Verifier) Finish(checkpoint []byte) (Report, error) {
	head, err := ParseCheckpoint(checkpoint)
	if err != nil {
		return Report{}, invalid("%v", err)
	}
	if head.Size != v.edge.Size() {
		return Report{}, invalid("the log has %d records, and its checkpoint covers %d", v.edge.Size(), head.Size)
	}
	if head.Root != v.edge.Root() {
		return Report{}, invalid("the records do not hash to the checkpoint's root: one was edited or moved")
	}
	if err := head.Verify(v.keys[len(v.keys)-1]); err != nil {
		return Report{}, err
	}
	if err := v.checkTrust(); err != nil {
		return Report{}, err
	}
	if index, found := v.missing.least(); found {
		return Report{}, invalid("record %d has lost a payload, and no erasure records that", index)
	}
	report := v.report
	if report.Selection != nil {
		report.Selection.Of = head.Size
	}
	report.Origin, report.Checkpoint = head.Origin, string(head.Note)
	report.KeyTrusted, report.Unfinished = v.trusted != nil, len(v.unfinished)
	report.Restores = append([]int64{}, report.Restores...)
	for _, key := range v.keys {
		report.Keys = append(report.Keys, key.String())
	}
	return report, nil
}

func (v *Verifier) checkTrust() error {
	if v.trusted != nil && !slices.ContainsFunc(v.keys, func(k Key) bool { return k.text == v.trusted.text }) {
		return invalid("the key %s is not one of this log's keys", v.trusted)
	}
	for _, c := range v.earlier {
		if !slices.ContainsFunc(v.keys, func(k Key) bool { return c.Verify(k) == nil }) {
			return invalid("a checkpoint kept from before, of %q at size %d, is not signed by any of this log's keys", c.Origin, c.Size)
		}
	}
	if v.next < len(v.earlier) {
		return invalid("the log was shortened: it has %d records, and a checkpoint kept from before covers %d%s", v.edge.Size(), v.earlier[v.next].Size, v.restoreHint())
	}
	return nil
}

func (v *Verifier) restoreHint() string {
	if len(v.report.Restores) == 0 {
		return ""
	}
	return fmt.Sprintf("; a backup of %d records was restored, and what had followed them is lost", v.report.Restores[len(v.report.Restores)-1])
}
