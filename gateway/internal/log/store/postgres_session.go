package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// stallTimeout is how long the server lets a client that has frozen or been cut off keep a lock.
	stallTimeout = 10 * time.Second
	// Queued statements are sent once there are this many, or this many bytes.
	maxQueued      = 4096
	maxQueuedBytes = 8 << 20
)

// invalidText reports whether PostgreSQL refuses a text. No row can hold it, so a search for it finds nothing.
func invalidText(text string) bool { return !utf8.ValidString(text) || strings.ContainsRune(text, 0) }

// postgresReader reads from a pool, a connection or a transaction.
type postgresReader struct {
	from interface {
		Query(context.Context, string, ...any) (pgx.Rows, error)
	}
	// timeout, if not 0, bounds a query in place of its context: a query that is cancelled costs its connection.
	timeout time.Duration
}

func (r postgresReader) each(ctx context.Context, query string, args []any, scan func(scanner) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, arg := range args {
		if text, ok := arg.(string); ok && invalidText(text) {
			return nil
		}
	}
	if r.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.Background(), r.timeout)
		defer cancel()
	}
	rows, err := r.from.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return scanAll(rows, scan)
}

// postgresSession is a transaction. It queues statements until a read or the commit, and sends them
// as one batch, so that the time for which a lock is held does not grow with round trips.
type postgresSession struct {
	conn      *pgxpool.Conn
	intercept Interceptor
	queued    pgx.Batch
	bytes     int
	// taken says, of the ids that were expected or inserted, which have a record.
	taken map[string]bool
}

// transact commits what fn does. An error from the commit may come after it took effect.
func transact(pool *pgxpool.Pool, intercept Interceptor, fn func(*postgresSession) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	// The pool closes a connection that comes back inside a transaction, which ends that too.
	defer conn.Release()
	s := &postgresSession{conn: conn, intercept: intercept, taken: map[string]bool{}}
	// Under this level each statement sees what was committed while a lock was waited for.
	s.queued.Queue("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE")
	s.queued.Queue("SELECT set_config('lock_timeout', $1, true), set_config('idle_in_transaction_session_timeout', $2, true)",
		fmt.Sprint(lockTimeout.Milliseconds()), fmt.Sprint(stallTimeout.Milliseconds()))
	if err = fn(s); err == nil {
		err = intercept.run("COMMIT", s.commit)
	}
	if err != nil && conn.Conn().PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
		defer cancel()
		_, _ = conn.Exec(ctx, "ROLLBACK")
	}
	return err
}

func (s *postgresSession) commit() error {
	s.queued.Queue("COMMIT").Exec(func(tag pgconn.CommandTag) error {
		// This is how the server answers after a failed statement.
		if tag.String() != "COMMIT" {
			return errors.New("the transaction was rolled back")
		}
		return nil
	})
	return s.flush()
}

func (s *postgresSession) flush() error {
	batch := s.queued
	if s.queued, s.bytes = (pgx.Batch{}), 0; batch.Len() == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	err := s.conn.SendBatch(ctx, &batch).Close()
	if err != nil {
		// What was lost may have been the BEGIN, so nothing more may go over this connection.
		_ = s.conn.Conn().Close(ctx)
	}
	return err
}

func (s *postgresSession) each(ctx context.Context, query string, args []any, scan func(scanner) error) error {
	if err := s.flush(); err != nil {
		return err
	}
	return postgresReader{s.conn, callTimeout}.each(ctx, query, args, scan)
}

func (s *postgresSession) exec(query string, args ...any) error {
	return s.intercept.run(query, func() error {
		s.queued.Queue(query, args...)
		for _, arg := range args {
			if blob, ok := arg.([]byte); ok {
				s.bytes += len(blob)
			}
		}
		if s.queued.Len() < maxQueued && s.bytes < maxQueuedBytes {
			return nil
		}
		return s.flush()
	})
}

// require makes the next flush fail with otherwise, unless the query finds a row.
func (s *postgresSession) require(otherwise error, query string, args ...any) {
	s.queued.Queue(query, args...).Exec(func(tag pgconn.CommandTag) error {
		if tag.RowsAffected() == 0 {
			return otherwise
		}
		return nil
	})
}

func (s *postgresSession) Expect(ids []string) error {
	var list []string
	for _, id := range ids {
		if _, known := s.taken[id]; !known && !invalidText(id) {
			s.taken[id], list = false, append(list, id)
		}
	}
	if len(list) == 0 {
		return nil
	}
	return s.each(context.Background(), "SELECT id FROM records WHERE id = ANY($1)", []any{list}, func(row scanner) error {
		var id string
		err := row.Scan(&id)
		s.taken[id] = true
		return err
	})
}

func (s *postgresSession) insertRecord(r Row) (bool, error) {
	if err := s.Expect([]string{r.ID}); err != nil || s.taken[r.ID] {
		return false, err
	}
	s.taken[r.ID] = true
	return true, s.exec(insertRecord, r.Seq, r.ID, r.Secret, r.Hashes, r.Leaf)
}
