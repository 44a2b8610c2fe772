package ledger

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/summary"
)

// A search for text keeps no index: it reads the payloads of the decisions that the other filters select.
const (
	// searchStep is how long one page of it takes, give or take a batch.
	searchStep  = 2 * time.Second
	searchBatch = 128
)

// matchAndStrip looks for the text in a record's own payloads, and then lets go of them.
func matchAndStrip(search *summary.Search, record audit.Record) audit.Record {
	if match := search.In(record); match != nil {
		record.Summary = &audit.Summary{Match: match}
	}
	record.Payloads, record.Salts = nil, nil
	return record
}

// containing returns those of a batch of decisions that have a match already, or have one in their chunks or outcome.
func (r *Reader) containing(ctx context.Context, decisions []audit.Record, search *summary.Search) ([]audit.Record, error) {
	open := map[string]*audit.Record{}
	for i, decision := range decisions {
		if decision.Summary == nil && !decision.Erased && decision.Leaf.Executes {
			open[decision.Leaf.ID] = &decisions[i]
		}
	}
	var indexes []int64
	for _, kind := range []string{audit.KindOutcome, audit.KindChunk} {
		children, err := r.childrenOf(ctx, slices.Sorted(maps.Keys(open)), kind)
		if err != nil {
			return nil, err
		}
		indexes = append(indexes, children...)
	}
	slices.Sort(indexes)
	err := r.readAt(ctx, indexes, true, true, func(child audit.Record) error {
		if decision := open[child.Leaf.Parent]; decision != nil && decision.Summary == nil {
			decision.Summary = matchAndStrip(search, child).Summary
		}
		return nil
	})
	return slices.DeleteFunc(decisions, func(decision audit.Record) bool { return decision.Summary == nil }), err
}

// AddSummaries sets Summary on the records of a page that have one, and reports whether any has. It keeps a search's matches.
func (r *Reader) AddSummaries(ctx context.Context, records []audit.Record) (found bool, err error) {
	for i, bare := range records {
		if bare.Erased || bare.Leaf.Payloads[audit.PayloadInput]+bare.Leaf.Payloads[audit.PayloadCaller] == "" {
			continue
		}
		record, err := r.Get(ctx, bare.Leaf.ID)
		if err != nil {
			return false, err
		}
		outcome, err := r.outcomeWithPayloads(ctx, record.Leaf)
		if err != nil {
			return false, err
		}
		if s := summary.Of(record, outcome); s != nil {
			if bare.Summary != nil {
				s.Match = bare.Summary.Match
			}
			records[i].Summary, found = s, true
		}
	}
	return found, nil
}
