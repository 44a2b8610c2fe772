//go:build postgres

package store

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
)

func TestPostgresCommitsAreSyncedWhateverTheSessionSays(t *testing.T) {
	url := storetest.PostgresURL(t, t.TempDir())
	for given, want := range map[string]string{"off": "on", "local": "on", "remote_apply": "remote_apply"} {
		db, err := Prepare(t.Context(), url+"&default_transaction_isolation=serializable&synchronous_commit="+given)
		if err != nil {
			t.Fatal(err)
		}
		var got, isolation string
		var version int
		err = db.Write(func(tx *Tx) error {
			const query = "SELECT current_setting('synchronous_commit'), current_setting('transaction_isolation'), max(version_id) FROM goose_db_version"
			return tx.one(t.Context(), query, nil, &got, &isolation, &version)
		})
		if _ = db.Close(); err != nil || got != want || isolation != "read committed" || version != postgresSchema {
			t.Errorf("given %s: got %s, %s and schema %d: %v", given, got, isolation, version, err)
		}
	}
}

func TestPostgresWriteFailsEvenIfAStatementsErrorWasIgnored(t *testing.T) {
	db := prepared(t, storetest.PostgresURL(t, t.TempDir()))
	for _, ignored := range []func(*Tx){
		func(tx *Tx) { _ = tx.one(t.Context(), "SELECT 1 / count(*) FROM head", nil, new(int)) },
		func(tx *Tx) { _ = tx.exec("SELECT FROM absent"); _, _ = tx.Cursor(t.Context(), "a") },
	} {
		err := db.Write(func(tx *Tx) error { ignored(tx); return tx.SetCursor("a", 1) })
		if seq, readErr := db.Cursor(t.Context(), "a"); err == nil || seq != 0 || readErr != nil {
			t.Errorf("the write gave %v and left %d: %v", err, seq, readErr)
		}
	}
}

func TestPostgresWriterThatStallsLosesTheLock(t *testing.T) {
	for name, midway := range map[string]bool{"between two round trips": false, "in the middle of one": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := storetest.PostgresURL(t, t.TempDir())
			stalled, other := prepared(t, url), prepared(t, url)
			member, err := other.Join("other", time.Minute)
			if err != nil {
				t.Fatal(err)
			}
			defer member.Close()
			err = stalled.Write(func(tx *Tx) error {
				if midway {
					stallMidway(t, tx.writer.(*postgresSession).conn.Conn().PgConn())
				}
				waited := make(chan error)
				go func() { waited <- other.Write(func(tx *Tx) error { return tx.SetCursor("other", 1) }) }()
				for start := time.Now(); ; {
					select {
					case err := <-waited:
						if err != nil || time.Since(start) < stallTimeout/2 {
							t.Errorf("after %v the other writer got %v", time.Since(start), err)
						}
						return tx.SetCursor("stalled", 1)
					case <-time.After(200 * time.Millisecond):
					}
					if midway {
						if _, err := member.TerminateStalledSessions(t.Context()); err != nil {
							t.Error(err)
						}
					}
				}
			})
			if seq, _ := other.Cursor(t.Context(), "stalled"); err == nil || seq != 0 {
				t.Errorf("the stalled writer committed: %v", err)
			}
		})
	}
}

// stallMidway sends a statement without the message that ends a round trip.
func stallMidway(t *testing.T, conn *pgconn.PgConn) {
	conn.Frontend().SendParse(&pgproto3.Parse{Query: "SELECT"})
	if err := conn.Frontend().Flush(); err != nil {
		t.Error(err)
	}
}

func prepared(t *testing.T, url string) *DB {
	t.Helper()
	db, err := Prepare(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestPostgresErrorsHideThePassword(t *testing.T) {
	server := storetest.PostgresURL(t, t.TempDir())
	wrong := "postgres://sallyport:hunter2" + server[strings.Index(server, "@"):]
	if _, err := Connect(t.Context(), wrong, nil); err == nil || !strings.Contains(err.Error(), "authentication failed") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
	for url, want := range map[string]string{
		"postgres://db.invalid/log?password=hunter2&sslmode=some": "cannot be used",
		"postgres://app:hunter2@db.invalid/log":                   "fall back to no TLS",
		"postgres://app:hunter2@db.invalid/log?sslmode=allow":     "fall back to no TLS",
		"postgres://app:hunter2@db.invalid/log?sslmode=disable":   "",
		"postgres://db.invalid/log?sslmode=verify-full":           "",
		"postgres://localhost/log":                                "",
		"postgres:///log?host=/run/postgresql":                    "",
	} {
		_, err := parseURL(url)
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}
