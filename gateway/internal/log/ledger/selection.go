package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// ErrNothingSelected means that evidence would hold no record.
var ErrNothingSelected = fmt.Errorf("%w: nothing matches the filter", ErrNotFound)

// Selection is the records that match a filter, with all that is needed to read and check them.
type Selection struct {
	reader *Reader
	// chosen records come with all their payloads. support has the others, each with the one payload that it keeps, if any.
	chosen, erased indexes
	support        map[int64]string
	// policies and predicates are the digests that the chosen records name.
	policies, predicates map[string]bool
	// pending are records whose children have not been looked for yet.
	pending []string
	// childKinds are the kinds of record that belong to their parent.
	childKinds []string
	// predicatesOf returns the digests of the predicates that a stored input names.
	predicatesOf func(input []byte) ([]string, error)
}

// indexes is a set of records, by block.
type indexes map[int64]*bitmap

func (s indexes) has(index int64) bool {
	return s[index/blockSize] != nil && s[index/blockSize].has(int(index%blockSize))
}

func (s indexes) add(index int64) {
	if s[index/blockSize] == nil {
		s[index/blockSize] = new(bitmap)
	}
	s[index/blockSize].set(int(index % blockSize))
}

// Select finds the records that match, and adds their outcomes, chunks, refusals, approvals, policy revisions and
// predicates, the log's keys, and the erasures that explain what is gone. For an id it adds the decisions below it too.
func (r *Reader) Select(ctx context.Context, f audit.Filter, predicatesOf func(input []byte) ([]string, error)) (*Selection, error) {
	s := &Selection{
		reader: r, chosen: indexes{}, erased: indexes{}, support: map[int64]string{}, policies: map[string]bool{}, predicates: map[string]bool{},
		childKinds:   []string{audit.KindOutcome, audit.KindChunk, audit.KindRefusal, audit.KindApproval, audit.KindDisk, audit.KindSandbox},
		predicatesOf: predicatesOf,
	}
	if f.ID != "" {
		s.childKinds = append(s.childKinds, audit.KindDecision)
	}
	err := r.Scan(ctx, f, true, func(record audit.Record) error {
		if leaf := record.Leaf; leaf.Kind == audit.KindOutcome || leaf.Kind == audit.KindChunk {
			if s.chosen.has(record.Index) {
				return nil
			}
			// It says nothing without the record that it belongs to, which brings it along.
			var err error
			if record, err = r.Get(ctx, leaf.Parent); err != nil {
				return err
			}
		}
		// The index is not signed, and an edit to it must not bring in another's record.
		caller, err := record.Caller()
		if err != nil || !caller.Tags.Has(f.Tags) {
			return err
		}
		if err := s.choose(ctx, record); err != nil || len(s.pending) < blockSize {
			return err
		}
		return s.addChildren(ctx)
	})
	if err == nil {
		err = s.addChildren(ctx)
	}
	if err == nil && len(s.chosen) == 0 {
		err = ErrNothingSelected
	}
	return s, err
}

// choose needs the payloads of a decision, and of no other record.
func (s *Selection) choose(ctx context.Context, record audit.Record) error {
	leaf := record.Leaf
	if s.chosen.has(record.Index) {
		return nil
	}
	if s.chosen.add(record.Index); record.Erased {
		s.erased.add(record.Index)
	}
	switch leaf.Kind {
	case audit.KindOutcome, audit.KindChunk:
		return nil
	case audit.KindDecision:
		s.policies[leaf.Policy] = true
		digests, err := s.predicatesOf(record.Payloads[audit.PayloadInput])
		if err != nil {
			return damaged(record.Index, err)
		}
		for _, digest := range digests {
			s.predicates[digest] = true
		}
	}
	s.pending = append(s.pending, leaf.ID)
	if leaf.Approval != "" && leaf.Approval != leaf.ID {
		return s.chooseID(ctx, leaf.Approval) // the decision that asked, whose child is the answer
	}
	return nil
}

func (s *Selection) chooseID(ctx context.Context, id string) error {
	record, err := s.reader.Get(ctx, id)
	if err != nil {
		return err
	}
	return s.choose(ctx, record)
}

func (s *Selection) addChildren(ctx context.Context) error {
	for len(s.pending) > 0 {
		parents := s.pending[:min(len(s.pending), blockSize)]
		s.pending = s.pending[len(parents):]
		// Outcomes come first: every chunk was recorded before an outcome that is found.
		for _, kind := range s.childKinds {
			children, err := s.reader.childrenOf(ctx, parents, kind)
			if err != nil {
				return err
			}
			err = s.reader.readAt(ctx, children, true, kind == audit.KindDecision, func(child audit.Record) error {
				if child.Leaf.Kind != kind || !slices.Contains(parents, child.Leaf.Parent) {
					return errIndex
				}
				return s.choose(ctx, child)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// addSupport adds the records that are not the caller's own. It looks at the first size records.
func (s *Selection) addSupport(ctx context.Context, size int64) error {
	add := func(record audit.Record, payload string) {
		if record.Index < size {
			s.support[record.Index] = payload
		}
	}
	for digest := range s.policies {
		err := s.reader.Scan(ctx, audit.Filter{Kind: audit.KindPolicy, Policy: digest, Oldest: true}, false, func(record audit.Record) error {
			if record.Leaf.Payloads[audit.PayloadRevision] == "" {
				return nil
			}
			add(record, audit.PayloadRevision)
			return errStop
		})
		if err != nil {
			return err
		}
	}
	delete(s.predicates, "")
	for digest := range s.predicates {
		record, err := s.reader.Lookup(ctx, predicateID(digest))
		if err != nil {
			return err
		}
		add(record, audit.PayloadPredicate)
	}
	err := s.reader.Scan(ctx, audit.Filter{Kind: audit.KindKey}, false, func(record audit.Record) error { add(record, ""); return nil })
	if err != nil || len(s.erased) == 0 {
		return err
	}
	return s.reader.Scan(ctx, audit.Filter{Kind: audit.KindErasure}, false, func(record audit.Record) error {
		for _, span := range record.Leaf.Erases {
			for index := span[0]; index <= span[1]; index++ {
				if s.erased.has(index) {
					add(record, "")
					return nil
				}
			}
		}
		return nil
	})
}

var errErasedMeanwhile = errors.New("a record was erased while the evidence was written; export it again")

// Stream calls each for the records in order, and skip for the hashes that stand for the records between them. A skip
// never passes one of the sizes in stops, so that checkpoints of those sizes can be compared. It returns the checkpoint.
func (s *Selection) Stream(ctx context.Context, stops []int64, each func(audit.Record) error, skip func(end int64, hashes [][]byte) error) ([]byte, error) {
	head, err := s.reader.Checkpoint(ctx)
	if err == nil {
		err = s.addSupport(ctx, head.Size)
	}
	if err != nil {
		return nil, err
	}
	all := indexes{}
	for number, found := range s.chosen {
		all[number] = new(*found)
	}
	for index := range s.support {
		all.add(index)
	}
	gaps := gapWriter{db: s.reader.db.Queries, stops: slices.Sorted(slices.Values(stops)), skip: skip}
	for _, number := range slices.Sorted(maps.Keys(all)) {
		batch := all[number].indexes(number)
		if err := gaps.load(ctx, batch); err != nil {
			return nil, err
		}
		err := s.reader.readAt(ctx, batch, true, true, func(record audit.Record) error {
			if !s.chosen.has(record.Index) {
				others := func(name string, _ []byte) bool { return name != s.support[record.Index] }
				maps.DeleteFunc(record.Payloads, others)
				maps.DeleteFunc(record.Salts, others)
			} else if record.Erased && !s.erased.has(record.Index) {
				return errErasedMeanwhile
			}
			if err := gaps.writeBefore(record.Index); err != nil {
				return err
			}
			return each(record)
		})
		if err != nil {
			return nil, err
		}
	}
	if err := gaps.load(ctx, []int64{head.Size}); err != nil {
		return nil, err
	}
	return head.Note, gaps.writeBefore(head.Size)
}

// Size is about the number of records.
func (s *Selection) Size() (n int64) {
	for _, found := range s.chosen {
		n += found.count()
	}
	return n
}
