package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// ErrLeaseExpired means that this replica's lease expired and the others removed it. It can no longer write.
var ErrLeaseExpired = errors.New("this replica was silent for longer than its lease, and the others have closed its work")

// Replica is a process that runs work from a shared log.
type Replica struct {
	ID string
	// Address is where the others reach it; empty if it serves nobody.
	Address string
}

func (r *Replica) fields() []any { return []any{&r.ID, &r.Address} }

// Member is one replica's handle on the tables that only PostgreSQL has.
type Member struct {
	id    string
	reads Queries
	pool  *pgxpool.Pool
	// heartbeats is a connection that no request can occupy.
	heartbeats *pgxpool.Pool
}

// Shared reports whether replicas can use this database together.
func (db *DB) Shared() bool {
	_, shared := db.engine.(*postgresDB)
	return shared
}

// Join enters this process as a replica. Its decisions are marked as its own from
// then on, and each write fails with [ErrLeaseExpired] once [Tx.RemoveOwnReplica] has removed it.
func (db *DB) Join(id string, lease time.Duration) (*Member, error) {
	p, shared := db.engine.(*postgresDB)
	if !shared {
		return nil, errors.New("replicas need PostgreSQL")
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	err := p.write(func(tx *Tx) error {
		return tx.exec("INSERT INTO replicas (id, address, lease, since, seen) VALUES ($1, '', $2, clock_timestamp(), clock_timestamp())", id, lease)
	})
	if err != nil {
		return nil, err
	}
	p.replica = id
	heartbeats, err := newPool(p.pool.Config(), 1)
	return &Member{id: id, reads: db.Queries, pool: p.pool, heartbeats: heartbeats}, err
}

// Close stops using the database. It does not leave; [Tx.RemoveOwnReplica] does.
func (m *Member) Close() { m.heartbeats.Close() }

// Advertise stores where the others reach this replica.
func (m *Member) Advertise(address string) error {
	return transact(m.pool, nil, func(s *postgresSession) error {
		return s.exec("UPDATE replicas SET address = $2 WHERE id = $1", m.id, address)
	})
}

// IsRegistered reports whether a replica has neither left nor been removed.
func (m *Member) IsRegistered(ctx context.Context, id string) (bool, error) {
	return scalar[bool](ctx, m.reads, "SELECT EXISTS (SELECT FROM replicas WHERE id = $1)", id)
}

// Heartbeat renews this replica's lease, or fails with [ErrLeaseExpired]. A gap of half a lease restarts the column since.
func (m *Member) Heartbeat(ctx context.Context) error {
	tag, err := m.heartbeats.Exec(ctx, "UPDATE replicas SET since = CASE WHEN now() - seen > lease / 2 THEN now() ELSE since END, seen = now() WHERE id = $1", m.id)
	if err == nil && tag.RowsAffected() == 0 {
		return ErrLeaseExpired
	}
	return err
}

// TerminateStalledSessions ends the sessions that hold one of this log's locks and have kept the server waiting for
// too long. The server's own limit misses a client that froze, or was cut off, in the middle of sending.
func (m *Member) TerminateStalledSessions(ctx context.Context) (int64, error) {
	return scalar[int64](ctx, m.reads, `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity a
		WHERE datname = current_database() AND usename = current_user AND xact_start IS NOT NULL
		AND wait_event_type = 'Client' AND state_change < now() - $1::interval
		AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
			AND (classid = 0 AND objid = 'head'::regclass OR classid = 'holdings'::regclass))`, stallTimeout)
}

// expiredReplicas selects the replicas that sent no heartbeat for a whole lease during which replica $1 sent
// its own without a gap. So a database outage, which stops every heartbeat, expires none of them.
const expiredReplicas = "SELECT r.id FROM replicas r, replicas me WHERE me.id = $1 AND greatest(r.seen, me.since) + r.lease < me.seen"

// orphanedDecisions selects the decisions that have no outcome and no replica.
const orphanedDecisions = "SELECT id FROM unfinished u WHERE NOT EXISTS (SELECT FROM replicas r WHERE r.id = u.replica)"

func oneText(text *string) []any { return []any{text} }

// HasLostWork reports whether [Tx.RemoveExpiredReplicas] or [Tx.Orphans] would find something.
func (m *Member) HasLostWork(ctx context.Context) (bool, error) {
	return scalar[bool](ctx, m.reads, "SELECT EXISTS ("+expiredReplicas+") OR EXISTS ("+orphanedDecisions+")", m.id)
}

// RemoveExpiredReplicas removes the replicas whose lease has run out, with all that they hold, and returns their ids.
func (tx *Tx) RemoveExpiredReplicas(ctx context.Context) ([]string, error) {
	// Locking the rows has the condition checked again against a heartbeat that came meanwhile.
	return all(ctx, tx.Queries, oneText, "DELETE FROM replicas WHERE id IN ("+expiredReplicas+" FOR UPDATE OF r) RETURNING id", tx.replica)
}

// RemoveOwnReplica removes the replica that writes, with all that it holds.
func (tx *Tx) RemoveOwnReplica() error {
	return tx.exec("DELETE FROM replicas WHERE id = $1", tx.replica)
}

// Orphans returns the decisions without an outcome whose replica is gone.
func (tx *Tx) Orphans(ctx context.Context) ([]string, error) {
	return all(ctx, tx.Queries, oneText, orphanedDecisions+" ORDER BY id")
}

// LiveReplicas counts the replicas whose last heartbeat is within their lease.
func (q Queries) LiveReplicas(ctx context.Context) (int64, error) {
	return scalar[int64](ctx, q, "SELECT count(*) FROM replicas WHERE seen + lease > clock_timestamp()")
}

// ClaimLeader returns the replica that alone runs the named task. If there is none, this replica becomes it.
func (m *Member) ClaimLeader(ctx context.Context, name string) (r Replica, err error) {
	const selectLeader = "SELECT id, address FROM duties JOIN replicas ON id = replica WHERE name = $1"
	if err = m.reads.one(ctx, selectLeader, []any{[]byte(name)}, r.fields()...); !errors.Is(err, ErrNotFound) {
		return r, err
	}
	err = transact(m.pool, nil, func(s *postgresSession) error {
		if err := s.exec("INSERT INTO duties (name, replica) VALUES ($1, $2) ON CONFLICT DO NOTHING", []byte(name), m.id); err != nil {
			return err
		}
		return Queries{reader: s}.one(ctx, selectLeader, []any{[]byte(name)}, r.fields()...)
	})
	return r, err
}

// InheritDuty makes this replica the leader of a task, if the named replica is.
func (m *Member) InheritDuty(name, from string) error {
	return transact(m.pool, nil, func(s *postgresSession) error {
		return s.exec("UPDATE duties SET replica = $3 WHERE name = $1 AND replica = $2", []byte(name), from, m.id)
	})
}

// Replica returns a replica, or [ErrNotFound] if it is gone.
func (m *Member) Replica(ctx context.Context, id string) (r Replica, err error) {
	err = m.reads.one(ctx, "SELECT id, address FROM replicas WHERE id = $1", []any{id}, r.fields()...)
	return r, err
}

// Others returns the other replicas that serve callers.
func (m *Member) Others(ctx context.Context) ([]Replica, error) {
	return all(ctx, m.reads, (*Replica).fields, "SELECT id, address FROM replicas WHERE id <> $1 AND address <> '' ORDER BY id", m.id)
}

// ReplicaByIdempotencyKey returns the replica that stored an idempotency key, or [ErrNotFound] if it is gone.
func (m *Member) ReplicaByIdempotencyKey(ctx context.Context, key []byte) (r Replica, err error) {
	err = m.reads.one(ctx, "SELECT r.id, address FROM marks m JOIN replicas r ON r.id = m.replica WHERE mark = $1", []any{key}, r.fields()...)
	return r, err
}

// Sandbox is a long-lived sandbox on any replica.
type Sandbox struct {
	Description []byte
	// Owner has no id once the sandbox has ended.
	Owner Replica
}

func (s *Sandbox) fields() []any { return append(s.Owner.fields(), &s.Description) }

const selectSandboxes = `SELECT coalesce(r.id, ''), coalesce(address, ''), description
	FROM sandboxes s LEFT JOIN unfinished u USING (id) LEFT JOIN replicas r ON r.id = u.replica `

// AddSandbox stores a sandbox under the id of its decision, or replaces it. It drops a few that expired an hour ago or more.
func (m *Member) AddSandbox(id, principal string, description []byte, expires time.Time) error {
	return transact(m.pool, nil, func(s *postgresSession) error {
		return errors.Join(
			s.exec("SET LOCAL synchronous_commit = on"),
			s.exec(`DELETE FROM sandboxes WHERE id IN (
				SELECT id FROM sandboxes WHERE expires < now() - interval '1 hour' ORDER BY expires LIMIT 4 FOR UPDATE SKIP LOCKED)`),
			s.exec(`INSERT INTO sandboxes (id, principal, description, expires) VALUES ($1, $2, $3, $4)
				ON CONFLICT (id) DO UPDATE SET description = excluded.description, expires = excluded.expires`, id, []byte(principal), description, expires))
	})
}

// Sandbox returns one of a principal's sandboxes, or [ErrNotFound].
func (m *Member) Sandbox(ctx context.Context, principal, id string) (s Sandbox, err error) {
	err = m.reads.one(ctx, selectSandboxes+"WHERE s.id = $1 AND principal = $2 AND NOT "+isDisk, []any{id, []byte(principal)}, s.fields()...)
	return s, err
}

// SandboxesElsewhere returns a principal's sandboxes that run on the other replicas.
func (m *Member) SandboxesElsewhere(ctx context.Context, principal string) ([]Sandbox, error) {
	return all(ctx, m.reads, (*Sandbox).fields, selectSandboxes+"WHERE principal = $1 AND r.id <> $2", []byte(principal), m.id)
}

// A kept disk outlives its decisions and its replica's id. Its row in sandboxes has this
// prefix to its id, so it matches nothing in unfinished, and its description names the replica.
const (
	diskPrefix = "disk/"
	isDisk     = "starts_with(s.id, '" + diskPrefix + "')"
)

// SetDisk stores the description of a kept disk. [Member.Disks] lists it until it expires.
func (m *Member) SetDisk(id, principal string, description []byte, expires time.Time) error {
	return m.AddSandbox(diskPrefix+id, principal, description, expires)
}

// Disk returns the description of one of a principal's kept disks, or [ErrNotFound].
func (m *Member) Disk(ctx context.Context, principal, id string) ([]byte, error) {
	return scalar[[]byte](ctx, m.reads, "SELECT description FROM sandboxes WHERE id = $1 AND principal = $2", diskPrefix+id, []byte(principal))
}

func oneBlob(blob *[]byte) []any { return []any{blob} }

// Disks returns the descriptions of a principal's kept disks that have not expired.
func (m *Member) Disks(ctx context.Context, principal string) ([][]byte, error) {
	return all(ctx, m.reads, oneBlob, "SELECT description FROM sandboxes s WHERE principal = $1 AND expires > now() AND "+isDisk, []byte(principal))
}

// ExpireDisks takes kept disks off the lists. [Member.Disk] finds them for another hour.
func (m *Member) ExpireDisks(ids []string) error {
	return transact(m.pool, nil, func(s *postgresSession) error {
		return s.exec(`UPDATE sandboxes SET expires = now() WHERE id IN (
			SELECT id FROM sandboxes WHERE id IN (SELECT $1::text || unnest($2::text[])) FOR UPDATE SKIP LOCKED)`, diskPrefix, ids)
	})
}
