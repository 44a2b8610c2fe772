package store

import (
	"context"
	"errors"
	"time"
)

// Sandbox is a long-lived sandbox on any replica.
type Sandbox struct {
	Description []byte
	// Owner has no id once the sandbox has ended.
	Owner Replica
}

func (s *Sandbox) fields() []any { return append(s.Owner.fields(), &s.Description) }

const selectSandboxes = `SELECT coalesce(r.id, ''), coalesce(address, ''), description
	FROM sandboxes s LEFT JOIN unfinished u USING (id) LEFT JOIN replicas r ON r.id = u.replica `

// AddSandbox stores a sandbox under the id of its decision. It drops a few that expired an hour ago or more.
func (m *Member) AddSandbox(id, principal string, description []byte, expires time.Time) error {
	return transact(m.pool, nil, func(s *postgresSession) error {
		return errors.Join(
			s.exec("SET LOCAL synchronous_commit = on"),
			s.exec(`DELETE FROM sandboxes WHERE id IN (
				SELECT id FROM sandboxes WHERE expires < now() - interval '1 hour' ORDER BY expires LIMIT 4 FOR UPDATE SKIP LOCKED)`),
			s.exec("INSERT INTO sandboxes (id, principal, description, expires) VALUES ($1, $2, $3, $4)", id, []byte(principal), description, expires))
	})
}

// Sandbox returns one of a principal's sandboxes, or [ErrNotFound].
func (m *Member) Sandbox(ctx context.Context, principal, id string) (s Sandbox, err error) {
	err = m.reads.one(ctx, selectSandboxes+"WHERE s.id = $1 AND principal = $2", []any{id, []byte(principal)}, s.fields()...)
	return s, err
}

// SandboxesElsewhere returns a principal's sandboxes that run on the other replicas.
func (m *Member) SandboxesElsewhere(ctx context.Context, principal string) ([]Sandbox, error) {
	return all(ctx, m.reads, (*Sandbox).fields, selectSandboxes+"WHERE principal = $1 AND r.id <> $2", []byte(principal), m.id)
}
