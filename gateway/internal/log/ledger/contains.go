package ledger

import (
	"context"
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

// containing returns those of a batch of decisions that have the text, each with its match.
func (r *Reader) containing(ctx context.Context, decisions []audit.Record, text string) ([]audit.Record, error) {
	var indexes []int64
	var parents []string
	for _, decision := range decisions {
		if !decision.Erased {
			indexes = append(indexes, decision.Index)
		}
		if !decision.Erased && decision.Leaf.Executes {
			parents = append(parents, decision.Leaf.ID)
		}
	}
	for _, kind := range []string{audit.KindOutcome, audit.KindChunk} {
		children, err := r.childrenOf(ctx, parents, kind)
		if err != nil {
			return nil, err
		}
		indexes = append(indexes, children...)
	}
	slices.Sort(indexes)
	search, matches := summary.NewSearch(text), map[string]*audit.Match{}
	err := r.readAt(ctx, indexes, true, true, func(record audit.Record) error {
		id := record.Leaf.ID
		if record.Leaf.Kind != audit.KindDecision {
			id = record.Leaf.Parent
		}
		if matches[id] == nil {
			matches[id] = search.In(record)
		}
		return nil
	})
	decisions = slices.DeleteFunc(decisions, func(decision audit.Record) bool { return matches[decision.Leaf.ID] == nil })
	for i, decision := range decisions {
		decisions[i].Summary = &audit.Summary{Match: matches[decision.Leaf.ID]}
	}
	return decisions, err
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
