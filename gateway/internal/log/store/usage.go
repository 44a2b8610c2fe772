package store

import (
	"context"
	"errors"
)

// Usage is the containers and memory that a principal has in use.
type Usage struct{ Containers, MemoryBytes int64 }

func (m *Member) usageElsewhere(ctx context.Context, q Queries, principal string) (h Usage, err error) {
	err = q.one(ctx, "SELECT coalesce(sum(containers), 0)::bigint, coalesce(sum(memory), 0)::bigint FROM holdings WHERE principal = $1 AND replica <> $2",
		[]any{[]byte(principal), m.id}, &h.Containers, &h.MemoryBytes)
	return h, err
}

// UsageElsewhere returns a principal's usage on the other replicas.
func (m *Member) UsageElsewhere(ctx context.Context, principal string) (Usage, error) {
	return m.usageElsewhere(ctx, m.reads, principal)
}

// UpdateUsage calls decide with a principal's usage on the other replicas, and stores the result as
// its usage on this one. Calls for one principal are serialized across all replicas.
func (m *Member) UpdateUsage(ctx context.Context, principal string, decide func(elsewhere Usage) (here Usage)) error {
	return transact(m.pool, nil, func(s *postgresSession) error {
		if err := lockUsage(s, principal); err != nil {
			return err
		}
		elsewhere, err := m.usageElsewhere(ctx, Queries{reader: s}, principal)
		if err != nil {
			return err
		}
		return m.setUsage(s, principal, decide(elsewhere))
	})
}

// SetUsage stores a principal's usage on this replica.
func (m *Member) SetUsage(principal string, here Usage) error {
	return transact(m.pool, nil, func(s *postgresSession) error {
		return errors.Join(lockUsage(s, principal), m.setUsage(s, principal, here))
	})
}

func lockUsage(s *postgresSession, principal string) error {
	return s.exec("SELECT pg_advisory_xact_lock('holdings'::regclass::oid::int, hashtext(encode($1, 'hex')))", []byte(principal))
}

func (m *Member) setUsage(s *postgresSession, principal string, here Usage) error {
	// This commit need not wait for the disk: the decision that follows does, which flushes this one too.
	if err := s.exec("SET LOCAL synchronous_commit = off"); err != nil {
		return err
	}
	if here == (Usage{}) {
		return s.exec("DELETE FROM holdings WHERE principal = $1 AND replica = $2", []byte(principal), m.id)
	}
	return s.exec(`INSERT INTO holdings (principal, replica, containers, memory) VALUES ($1, $2, $3, $4)
		ON CONFLICT (principal, replica) DO UPDATE SET containers = excluded.containers, memory = excluded.memory`,
		[]byte(principal), m.id, here.Containers, here.MemoryBytes)
}

// UsageByPrincipal returns the usage stored for this replica, by principal.
func (m *Member) UsageByPrincipal(ctx context.Context) (map[string]Usage, error) {
	stored := map[string]Usage{}
	return stored, m.reads.each(ctx, "SELECT principal, containers, memory FROM holdings WHERE replica = $1", []any{m.id}, func(row scanner) error {
		var principal []byte
		var h Usage
		err := row.Scan(&principal, &h.Containers, &h.MemoryBytes)
		stored[string(principal)] = h
		return err
	})
}
