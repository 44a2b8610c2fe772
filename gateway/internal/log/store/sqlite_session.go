package store

import (
	"context"
	"database/sql"
	"sync"
)

// sqliteSession runs statements on a pool or on one connection, and prepares each once.
type sqliteSession struct {
	prepare    func(context.Context, string) (*sql.Stmt, error)
	statements sync.Map
	intercept  Interceptor
}

func (q *sqliteSession) statement(query string) (*sql.Stmt, error) {
	if s, ok := q.statements.Load(query); ok {
		return s.(*sql.Stmt), nil
	}
	s, err := q.prepare(context.Background(), query)
	if err != nil {
		return nil, err
	}
	if first, loaded := q.statements.LoadOrStore(query, s); loaded {
		return first.(*sql.Stmt), s.Close()
	}
	return s, nil
}

// each calls scan for every row. Every query here is short, so ctx is looked at
// only before it: watching a context costs the driver a goroutine a statement.
func (q *sqliteSession) each(ctx context.Context, query string, args []any, scan func(scanner) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s, err := q.statement(query)
	if err != nil {
		return err
	}
	rows, err := s.Query(args...) //nolint:rowserrcheck // scanAll checks it
	if err != nil {
		return err
	}
	defer rows.Close()
	return scanAll(rows, scan)
}

// change runs a statement and returns the number of rows that it changed.
func (q *sqliteSession) change(query string, args ...any) (changed int64, err error) {
	err = q.intercept.run(query, func() error {
		s, err := q.statement(query)
		if err != nil {
			return err
		}
		result, err := s.Exec(args...)
		if err != nil {
			return err
		}
		changed, err = result.RowsAffected()
		return err
	})
	return changed, err
}

func (q *sqliteSession) exec(query string, args ...any) error {
	_, err := q.change(query, args...)
	return err
}

func (*sqliteSession) Expect([]string) error { return nil }

func (q *sqliteSession) insertRecord(r Row) (bool, error) {
	added, err := q.change(insertRecord+" ON CONFLICT (id) DO NOTHING", r.Seq, r.ID, r.Secret, r.Hashes, r.Leaf)
	return added > 0, err
}

func (q *sqliteSession) close() {
	q.statements.Range(func(_, s any) bool {
		_ = s.(*sql.Stmt).Close()
		return true
	})
}
