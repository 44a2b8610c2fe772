package admission

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/policies"
)

// SpendingStore keeps what is spent of budgets, for all replicas. See [ledger.Ledger].
type SpendingStore interface {
	Spent(ctx context.Context, period store.Period) (store.Spent, error)
	Charge(ctx context.Context, charges []ledger.Charge) error
}

// spending counts CPU time and egress as they are used. They reach the store with their principal's
// next outcome, or with the next [spending.save] if that is sooner. Runs go there with their decisions.
type spending struct {
	store SpendingStore
	// saving is held during a save, so that at most one is uncommitted.
	saving sync.Mutex

	mu       sync.Mutex
	counters map[store.Period]*spendingCounter
}

// spendingCounter is this process's view of one period of one budget.
type spendingCounter struct {
	// known is the total as far as this process can tell, and unsaved is the part that no commit has taken yet.
	known, unsaved store.Spent
	lastUsed       time.Time
	// watched says that a container has relied on known since the last refresh.
	watched bool
}

func sum(a, b store.Spent) store.Spent {
	return store.Spent{
		Runs: a.Runs + b.Runs, CPUTimeMS: a.CPUTimeMS + b.CPUTimeMS, EgressBytes: a.EgressBytes + b.EgressBytes,
		Earliest: min(cmp.Or(a.Earliest, b.Earliest), cmp.Or(b.Earliest, a.Earliest)), Latest: max(a.Latest, b.Latest),
	}
}

func (s *spending) counterLocked(period store.Period, now time.Time) *spendingCounter {
	c := s.counters[period]
	if c == nil {
		c = &spendingCounter{}
		s.counters[period] = c
	}
	c.lastUsed = now
	return c
}

// read returns what is spent of each budget, after reading the store.
func (s *spending) read(ctx context.Context, b budgets, now time.Time) ([]policies.Spent, error) {
	var list []policies.Spent
	for _, budget := range b.list {
		known, err := s.refresh(ctx, b.period(budget, now), now)
		if err != nil {
			return nil, err
		}
		list = append(list, spentOf(budget, known, now))
	}
	return list, nil
}

func (s *spending) refresh(ctx context.Context, period store.Period, now time.Time) (stored store.Spent, err error) {
	if s.store != nil {
		if stored, err = s.store.Spent(ctx, period); err != nil {
			return stored, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// What is unsaved after the read cannot be in its result, so nothing counts twice.
	// What a commit has taken and not yet stored is missing from both, but known has it.
	c := s.counterLocked(period, now)
	total := sum(stored, c.unsaved)
	total.CPUTimeMS, total.EgressBytes = max(total.CPUTimeMS, c.known.CPUTimeMS), max(total.EgressBytes, c.known.EgressBytes)
	total.Earliest = sum(total, c.known).Earliest
	c.known = total
	return total, nil
}

func spentOf(budget policies.Budget, known store.Spent, now time.Time) policies.Spent {
	spent := budget.Unspent(now)
	spent.Runs, spent.CPUTimeMS, spent.EgressBytes = known.Runs, known.CPUTimeMS, known.EgressBytes
	if known.Earliest != 0 {
		spent.Since = time.UnixMicro(known.Earliest).UTC().Format(time.RFC3339)
	}
	return spent
}

// watch is [spending.read] without the store, and has the next [spending.refreshWatched] read it.
func (s *spending) watch(b budgets, now time.Time) (list []policies.Spent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, budget := range b.list {
		c := s.counterLocked(b.period(budget, now), now)
		c.watched, list = true, append(list, spentOf(budget, c.known, now))
	}
	return list
}

func (s *spending) add(b budgets, amounts store.Spent, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addLocked(b, amounts, now)
}

func (s *spending) addLocked(b budgets, amounts store.Spent, now time.Time) {
	if amounts == (store.Spent{}) {
		return
	}
	amounts.Earliest, amounts.Latest = now.UnixMicro(), now.UnixMicro()
	for _, budget := range b.list {
		c := s.counterLocked(b.period(budget, now), now)
		c.known, c.unsaved = sum(c.known, amounts), sum(c.unsaved, amounts)
	}
}

// addEgress counts as many of n bytes as every budget has room for. It also returns the most that any has unsaved.
func (s *spending) addEgress(b budgets, n int64, now time.Time) (added, unsaved int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, budget := range b.list {
		c := s.counterLocked(b.period(budget, now), now)
		if unsaved = max(unsaved, c.unsaved.EgressBytes); budget.EgressBytes != nil {
			n = max(min(n, *budget.EgressBytes-c.known.EgressBytes), 0)
		}
	}
	s.addLocked(b, store.Spent{EgressBytes: n}, now)
	return n, unsaved + n
}

// take returns what is unsaved of some budgets, for a record to carry. The log keeps an outcome whose commit fails.
func (s *spending) take(b budgets, now time.Time) (charges []ledger.Charge) {
	if len(b.list) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, budget := range b.list {
		period := b.period(budget, now)
		charges = s.counterLocked(period, now).take(period, charges)
	}
	return charges
}

func (c *spendingCounter) take(period store.Period, charges []ledger.Charge) []ledger.Charge {
	if c.unsaved != (store.Spent{}) {
		charges, c.unsaved = append(charges, ledger.Charge{Period: period, Spent: c.unsaved}), store.Spent{}
	}
	return charges
}

// save commits all that is unsaved. After a failure it is unsaved again, so a commit that failed and yet persisted counts twice.
func (s *spending) save(now time.Time) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	var charges []ledger.Charge
	s.mu.Lock()
	for period, c := range s.counters {
		charges = c.take(period, charges)
	}
	s.mu.Unlock()
	if len(charges) == 0 || s.store == nil {
		return nil
	}
	err := s.store.Charge(context.Background(), charges)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, charge := range charges {
			c := s.counterLocked(charge.Period, now)
			c.unsaved = sum(c.unsaved, charge.Spent)
		}
	}
	return err
}

// refreshWatched reads what other replicas have added to the budgets of running containers, and drops the counters that are not in use.
func (s *spending) refreshWatched(ctx context.Context, now time.Time) error {
	var periods []store.Period
	s.mu.Lock()
	maps.DeleteFunc(s.counters, func(period store.Period, c *spendingCounter) bool {
		if c.watched {
			c.watched, periods = false, append(periods, period)
		}
		return c.unsaved == store.Spent{} && now.Sub(c.lastUsed) > accountIdleTime
	})
	s.mu.Unlock()
	for _, period := range periods {
		if _, err := s.refresh(ctx, period, now); err != nil {
			return err
		}
	}
	return nil
}

// syncSpending exchanges spending with the store. While that fails, containers are held to what this process knows.
func (g *Gate) syncSpending() {
	if cmp.Or(g.spending.save(g.options.Now()), g.spending.refreshWatched(g.stopping, g.options.Now())) != nil {
		g.options.Metrics.LogFailures.Inc()
	}
}
