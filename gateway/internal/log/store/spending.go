package store

import "context"

// Period is one period of the budget of a principal or a label. Its times are microseconds since 1970.
type Period struct {
	Holder     string
	Start, End int64
}

// Spent is amounts that were counted against a budget.
type Spent struct {
	Runs, CPUTimeMS, EgressBytes int64
	// Earliest and Latest are the times of the first and the last of them; 0 if there are none.
	Earliest, Latest int64
}

const spendingColumns = "holder, period_end, period_start, runs, cpu_time_ms, egress_bytes, earliest, latest, expires"

// Spent returns what was spent in a period. A row of a period of another length counts whole if any of it may fall in this one.
func (q Queries) Spent(ctx context.Context, p Period) (s Spent, err error) {
	err = q.one(ctx, `SELECT CAST(coalesce(sum(runs), 0) AS BIGINT), CAST(coalesce(sum(cpu_time_ms), 0) AS BIGINT),
		CAST(coalesce(sum(egress_bytes), 0) AS BIGINT), coalesce(min(earliest), 0), coalesce(max(latest), 0)
		FROM spending WHERE holder = $1 AND period_end > $2 AND latest >= $2 AND earliest < $3`,
		[]any{[]byte(p.Holder), p.Start, p.End}, &s.Runs, &s.CPUTimeMS, &s.EgressBytes, &s.Earliest, &s.Latest)
	return s, err
}

// AddSpent adds to the row of a period, which is kept until expires.
func (tx *Tx) AddSpent(p Period, s Spent, expires int64) error {
	return tx.exec("INSERT INTO spending ("+spendingColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
		ON CONFLICT (holder, period_end, period_start) DO UPDATE SET runs = spending.runs + excluded.runs,
		cpu_time_ms = spending.cpu_time_ms + excluded.cpu_time_ms, egress_bytes = spending.egress_bytes + excluded.egress_bytes,
		earliest = CASE WHEN excluded.earliest < spending.earliest THEN excluded.earliest ELSE spending.earliest END,
		latest = CASE WHEN excluded.latest > spending.latest THEN excluded.latest ELSE spending.latest END`,
		[]byte(p.Holder), p.End, p.Start, s.Runs, s.CPUTimeMS, s.EgressBytes, s.Earliest, s.Latest, expires)
}

// HasExpiredSpending reports whether [Tx.DeleteExpiredSpending] would find a row.
func (q Queries) HasExpiredSpending(ctx context.Context, now int64) (bool, error) {
	return scalar[bool](ctx, q, "SELECT EXISTS (SELECT 1 FROM spending WHERE expires <= $1)", now)
}

// DeleteExpiredSpending drops the rows of old periods.
func (tx *Tx) DeleteExpiredSpending(now int64) error {
	return tx.exec("DELETE FROM spending WHERE expires <= $1", now)
}
