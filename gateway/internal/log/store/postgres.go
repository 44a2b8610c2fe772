package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

const (
	// postgresSchema is the number of PostgreSQL's last migration.
	postgresSchema = 5
	connectTimeout = 5 * time.Second
	// callTimeout bounds one round trip, a wait for the log's lock included.
	callTimeout = lockTimeout + 5*time.Second
)

// ErrEmpty means that a PostgreSQL database holds no log.
var ErrEmpty = errors.New("the database holds no log")

// postgresDB is a database that replicas share.
type postgresDB struct {
	// The writer has a connection of its own, so that readers cannot delay it.
	pool, writes *pgxpool.Pool
	intercept    Interceptor
	// replica is set by [DB.Join], under the lock of writes.
	replica string
}

var postgresDialect = &dialect{
	inNumbers: "= ANY($1)", inTexts: "= ANY($1)", inBlobs: "= ANY($1)",
	holds:   "position(%[2]s::bytea IN %[1]s) > 0",
	numbers: func(list []int64) any { return list },
	texts:   func(list []string) any { return slices.DeleteFunc(slices.Clone(list), invalidText) },
	blobs: func(list []string) any {
		blobs := make([][]byte, len(list))
		for i, text := range list {
			blobs[i] = []byte(text)
		}
		return blobs
	},
	// A sandbox's description has its tags. That of one which has ended serves only to say so.
	eraseAlso: []string{`DELETE FROM sandboxes s USING records r WHERE r.seq = $1 AND s.id IN (r.id, '` + diskPrefix + `' || r.id)
		AND r.id NOT IN (SELECT id FROM unfinished) AND (s.id = r.id OR s.expires <= now())`},
	// The server sends a whole result, however little of it is read.
	chunked: func(query, order string) string {
		return fmt.Sprintf(`SELECT seq, id, secret, hashes, leaf, body FROM (
			SELECT *, sum(octet_length(leaf) + coalesce(octet_length(body), 0)) OVER (%[2]s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier
			FROM (%[1]s) AS found (seq, id, secret, hashes, leaf, body)
		) AS sized WHERE coalesce(earlier, 0) <= %[3]d %[2]s`, query, order, chunkBytes)
	},
}

// parseURL never quotes the URL, which may hold a password.
func parseURL(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, errors.New("the database's URL cannot be used; check its port and its options, and that the files which they name can be read")
	}
	c := config.ConnConfig
	attempts := append([]*pgconn.FallbackConfig{{Host: c.Host, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
	encrypted := slices.ContainsFunc(attempts, func(attempt *pgconn.FallbackConfig) bool { return attempt.TLSConfig != nil })
	for _, attempt := range attempts {
		local := attempt.Host == "localhost" || strings.HasPrefix(attempt.Host, "/") || net.ParseIP(attempt.Host).IsLoopback()
		if encrypted && attempt.TLSConfig == nil && !local {
			return nil, errors.New("the database's URL would fall back to no TLS unseen; add sslmode=verify-full, or sslmode=disable on a network that you trust")
		}
	}
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, connectTimeout)
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "sallyport")
	return config, nil
}

func newPool(config *pgxpool.Config, size int32) (*pgxpool.Pool, error) {
	config = config.Copy()
	config.MaxConns, config.MinConns, config.PingTimeout = size, 0, connectTimeout
	return pgxpool.NewWithConfig(context.Background(), config)
}

// Connect opens the log in a PostgreSQL database, or fails with [ErrEmpty]. intercept may be nil.
func Connect(ctx context.Context, url string, intercept Interceptor) (*DB, error) {
	return connectPostgres(ctx, url, intercept, func(db *DB, p *postgresDB) error {
		if found, err := scalar[bool](ctx, db.Queries, "SELECT to_regclass('head') IS NOT NULL"); err != nil || !found {
			return cmp.Or(err, ErrEmpty)
		}
		if err := db.checkSchema(ctx, postgresSchema, p.migrate); err != nil {
			return err
		}
		if origin, err := db.Identity(ctx); err != nil || origin == "" {
			return cmp.Or(err, ErrEmpty)
		}
		return nil
	})
}

// Prepare opens a PostgreSQL database that need not hold a log, and gives it the tables that it lacks.
func Prepare(ctx context.Context, url string) (*DB, error) {
	return connectPostgres(ctx, url, nil, func(db *DB, p *postgresDB) error {
		foreign, err := scalar[bool](ctx, db.Queries, "SELECT to_regclass('head') IS NULL AND to_regclass('goose_db_version') IS NOT NULL")
		if err != nil {
			return err
		}
		if foreign && db.checkSchema(ctx, 0, nil) != nil {
			return errors.New("another program keeps its tables here; give the log a database or a schema of its own")
		}
		if err := p.migrate(ctx); err != nil {
			return fmt.Errorf("making the tables: %w", err)
		}
		return db.checkSchema(ctx, postgresSchema, p.migrate)
	})
}

func connectPostgres(ctx context.Context, url string, intercept Interceptor, inspect func(*DB, *postgresDB) error) (*DB, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	p := &postgresDB{intercept: intercept}
	if p.pool, err = newPool(config, maxReaders); err != nil {
		return nil, err
	}
	if p.writes, err = newPool(config, 1); err != nil {
		p.pool.Close()
		return nil, err
	}
	db := &DB{Queries: Queries{postgresReader{p.pool, callTimeout}, postgresDialect}, engine: p}
	synced, err := scalar[bool](ctx, db.Queries, "SELECT current_setting('fsync')::boolean")
	if err == nil && !synced {
		err = errors.New("the server runs with fsync off, so it could lose a record that it has confirmed")
	} else if err == nil {
		err = inspect(db, p)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("PostgreSQL at %s: %w", config.ConnConfig.Host, err), p.close())
	}
	return db, nil
}

func (p *postgresDB) migrate(ctx context.Context) error {
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 300))
	if err != nil {
		return err
	}
	db := stdlib.OpenDBFromPool(p.pool)
	return errors.Join(migrate(ctx, db, goose.DialectPostgres, "postgres", goose.WithSessionLocker(locker)), db.Close())
}

func (p *postgresDB) write(fn func(*Tx) error) error {
	return transact(p.writes, p.intercept, func(s *postgresSession) error {
		s.queued.Queue("SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') IN ('off', 'local')")
		// The table's OID distinguishes this log from others in the same database.
		s.queued.Queue("SELECT pg_advisory_xact_lock('head'::regclass::oid::bigint)")
		if p.replica != "" {
			s.require(ErrLeaseExpired, "SELECT FROM replicas WHERE id = $1", p.replica)
		}
		// The lock is taken now, whatever fn does first.
		if err := s.flush(); err != nil {
			return err
		}
		return fn(&Tx{Queries: Queries{s, postgresDialect}, writer: s, replica: p.replica})
	})
}

func (p *postgresDB) snapshot(ctx context.Context, fn func(Queries) error) error {
	return pgx.BeginTxFunc(ctx, p.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		return fn(Queries{postgresReader{from: tx}, postgresDialect})
	})
}

func (*postgresDB) Check() error { return nil }

func (*postgresDB) FreeBytes() (int64, error) { return -1, nil }

func (p *postgresDB) Bytes() (size int64) {
	const query = "SELECT sum(pg_total_relation_size(name))::bigint FROM unnest('{records,payloads,blocks,terms,marks}'::regclass[]) AS name"
	_ = Queries{reader: postgresReader{p.pool, callTimeout}}.one(context.Background(), query, nil, &size) // a size that is not known is 0
	return size
}

func (p *postgresDB) close() error {
	p.pool.Close()
	p.writes.Close()
	return nil
}
