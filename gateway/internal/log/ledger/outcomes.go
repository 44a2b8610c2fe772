package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// searchByOutcome finds decisions through their outcomes, which repeat the decision's commonest terms.
func (r *Reader) searchByOutcome(ctx context.Context, f audit.Filter, payloads bool, chunk int, fn visitFunc) (int64, error) {
	outcomes := audit.Filter{
		Kind: audit.KindOutcome, Status: f.Status, Principal: f.Principal, Door: f.Door, Action: f.Action, Image: f.Image,
		Since: f.Since, Oldest: f.Oldest, Cursor: f.Cursor,
	}
	if f.Verdict != "" && f.Verdict != audit.VerdictAllow {
		outcomes.Since, outcomes.Until = time.Unix(1, 0), time.Unix(1, 0) // only allows have outcomes
	}
	f.Status = ""
	q := newQuery(f)
	return r.searchIndex(ctx, outcomes, chunk, func(indexes []int64) error {
		var batch []audit.Record
		var parents []string
		err := r.readAt(ctx, indexes, f.Oldest, false, func(outcome audit.Record) error {
			batch, parents = append(batch, outcome), append(parents, outcome.Leaf.Parent)
			return nil
		})
		if err != nil {
			return err
		}
		rows, err := r.db.RowsByID(ctx, parents)
		if err != nil {
			return err
		}
		decisions := make(map[string]audit.Record, len(rows))
		for _, row := range rows {
			if decisions[row.ID], err = r.decode(row); err != nil {
				return err
			}
		}
		for _, outcome := range batch {
			decision := decisions[outcome.Leaf.Parent]
			if outcome.Leaf.Status != outcomes.Status || !q.matches(&decision.Leaf) {
				continue
			}
			if payloads {
				if decision, err = r.Get(ctx, decision.Leaf.ID); err != nil {
					return err
				}
			}
			decision.Outcome = outcome.Leaf.Status
			if err := fn(decision, outcome.Index); err != nil {
				return err
			}
		}
		return nil
	})
}

// AddOutcomes sets Outcome on each decision that has one.
func (r *Reader) AddOutcomes(ctx context.Context, records []audit.Record) error {
	waiting := map[string]*audit.Record{}
	var ids []string
	for i := range records {
		if record := &records[i]; record.Leaf.Executes && record.Outcome == "" {
			waiting[record.Leaf.ID], ids = record, append(ids, record.Leaf.ID)
		}
	}
	indexes, err := r.childrenOf(ctx, ids, audit.KindOutcome)
	if err != nil {
		return err
	}
	return r.readAt(ctx, indexes, true, false, func(outcome audit.Record) error {
		if decision := waiting[outcome.Leaf.Parent]; decision != nil && outcome.Leaf.Kind == audit.KindOutcome {
			decision.Outcome = outcome.Leaf.Status
		}
		return nil
	})
}

// childrenOf returns, sorted, the indexes of the records of a kind that have any of these parents.
func (r *Reader) childrenOf(ctx context.Context, parents []string, kind string) (indexes []int64, err error) {
	if len(parents) == 0 {
		return nil, nil
	}
	terms, kindTerm := make([]string, len(parents)), "kind="+kind
	for i, id := range parents {
		terms[i] = indexKey("parent=" + id)
	}
	_, err = r.withTail(ctx, func(b *block) {
		for _, term := range terms {
			indexes = append(indexes, b.terms[term].and(b.terms[kindTerm]).indexes(b.number)...)
		}
	})
	if err != nil {
		return nil, err
	}
	overlaps, err := r.db.Overlaps(ctx, terms, kindTerm)
	if err != nil {
		return nil, err
	}
	for _, o := range overlaps {
		if len(o.Any) != len(bitmap{}) || len(o.Shared) != len(bitmap{}) {
			return nil, errIndex
		}
		indexes = append(indexes, bitmap(o.Any).and(bitmap(o.Shared)).indexes(o.Block)...)
	}
	slices.Sort(indexes)
	return slices.Compact(indexes), nil
}

// OutcomeOf returns the status of a decision's outcome; empty while it has none.
func (r *Reader) OutcomeOf(ctx context.Context, id string) (string, error) {
	decision := []audit.Record{{Leaf: audit.Leaf{ID: id, Executes: true}}}
	err := r.AddOutcomes(ctx, decision)
	return decision[0].Outcome, err
}
