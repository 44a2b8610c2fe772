package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

const maxBuckets = 1000

// Overview counts the decisions from since until until, in the given number of buckets. It reads the index and no records.
func (r *Reader) Overview(ctx context.Context, since, until time.Time, buckets int) (audit.Overview, error) {
	q := query{terms: []string{"kind=" + audit.KindDecision}, since: since.UnixMicro(), until: until.UnixMicro()}
	if since.Year() < 1970 || until.Year() > 9999 || q.until <= q.since || buckets < 1 || buckets > maxBuckets {
		return audit.Overview{}, fmt.Errorf("%w: an overview needs a start before its end, and 1 to %d buckets", audit.ErrBadFilter, maxBuckets)
	}
	t := overviewCounter{
		query: q, step: (q.until - q.since + int64(buckets) - 1) / int64(buckets), counts: map[string]audit.Count{},
		Overview: audit.Overview{Since: since.UTC(), Until: until.UTC(), Buckets: make([]audit.Bucket, buckets)},
	}
	for i := range t.Buckets {
		t.Buckets[i].Start = time.UnixMicro(q.since + int64(i)*t.step).UTC()
	}
	size, err := r.withTail(ctx, t.add)
	if err != nil {
		return audit.Overview{}, err
	}
	spans, err := r.spansOf(ctx, size/blockSize)
	if err != nil {
		return audit.Overview{}, err
	}
	for _, span := range spans {
		if q.overlaps(span) {
			b, err := loadBlock(ctx, r.db.Queries, span.Number)
			if err != nil {
				return audit.Overview{}, err
			}
			t.add(b)
		}
	}
	t.Rules, t.Principals, t.Exceptions = t.top("rule="), t.top("principal="), t.top("exception=")
	return t.Overview, nil
}

type overviewCounter struct {
	audit.Overview
	query  query
	step   int64
	counts map[string]audit.Count
}

func (t *overviewCounter) add(b *block) {
	decisions := t.query.within(b)
	warm, dryRuns := decisions.and(b.terms["action="+actionWarm]), decisions.and(b.terms[dryRunTerm])
	t.WarmStarts, t.DryRuns = t.WarmStarts+warm.count(), t.DryRuns+dryRuns.count()
	for i := range decisions {
		decisions[i] &^= warm[i] | dryRuns[i]
	}
	allows, denials := decisions.and(b.terms["verdict="+audit.VerdictAllow]), decisions.and(b.terms["verdict="+audit.VerdictDeny])
	t.Allows, t.Denials = t.Allows+allows.count(), t.Denials+denials.count()
	for i, at := range b.times {
		if allows.has(i) {
			t.Buckets[(at-t.query.since)/t.step].Allows++
		} else if denials.has(i) {
			t.Buckets[(at-t.query.since)/t.step].Denials++
		}
	}
	for term, has := range b.terms {
		field, name, _ := strings.Cut(term, "=")
		if (field == "rule" || field == "principal" || field == "exception") && has.and(decisions) != (bitmap{}) {
			c := t.counts[term]
			t.counts[term] = audit.Count{Name: name, Allows: c.Allows + has.and(allows).count(), Denials: c.Denials + has.and(denials).count()}
		}
	}
}

func (t *overviewCounter) top(prefix string) []audit.Count {
	counts := []audit.Count{}
	for _, term := range slices.Sorted(maps.Keys(t.counts)) {
		if strings.HasPrefix(term, prefix) {
			counts = append(counts, t.counts[term])
		}
	}
	slices.SortStableFunc(counts, func(a, b audit.Count) int {
		return cmp.Or(cmp.Compare(b.Denials, a.Denials), cmp.Compare(b.Allows, a.Allows))
	})
	return counts[:min(audit.MaxLimit, len(counts))]
}

// State describes the log as it is now.
func (l *Ledger) State(ctx context.Context) (audit.State, error) {
	h, unfinished, err := l.db.Unfinished(ctx)
	if err != nil {
		return audit.State{}, err
	}
	key, err := l.Key(ctx)
	if err != nil {
		return audit.State{}, err
	}
	free, _ := l.freeBytes(math.MaxInt64) // when it fails, so does Healthy
	return audit.State{
		Origin: key.Origin(), Records: h.Size, Key: key.String(), Checkpoint: string(h.Checkpoint), Unfinished: len(unfinished),
		Bytes: l.db.Bytes(), FreeBytes: free, Writable: l.Healthy(ctx) == nil,
	}, nil
}

// Key returns the current public key. It comes from the folder, not from the database.
func (l *Ledger) Key(ctx context.Context) (audit.Key, error) {
	c, err := l.Checkpoint(ctx)
	if err != nil {
		return audit.Key{}, err
	}
	key, err := l.signerFor(c, l.head.Load().key)
	if err != nil {
		return audit.Key{}, err
	}
	return key.public, nil
}
