package approvals

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/policies"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A long reader, such as a backup, keeps SQLite's write-ahead log from being emptied. The next pass has
// nothing new to delete, and must still empty it, even in a process that never saw the failure.
func TestPeriodicDeletionsRetryAFailedScrub(t *testing.T) {
	for name, pass := range map[string]func(context.Context, *Service) error{
		"approvals": func(ctx context.Context, s *Service) error { return s.Prune(ctx) },
		"retention": func(ctx context.Context, s *Service) error {
			_, err := s.ledger.Expire(ctx, time.Now().Add(-time.Hour))
			return err
		},
	} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, restart %t", name, restart), func(t *testing.T) {
				t.Parallel()
				ctx, dir := t.Context(), t.TempDir()
				s := New(lt.Open(t, ledger.Options{StateDir: dir}), nil, 0)
				young, old := lt.Denial("ci", "a"), lt.Denial("ci", "a")
				old.Leaf.Time = time.Now().Add(-2 * time.Hour)
				_, open, err := s.Open(ctx, Question{Decision: young.Leaf.ID, Digest: []byte("d"), Variables: map[string]string{"KEY": "value"}})
				check(t, err)
				young.Changes = []ledger.Change{open}
				lt.Append(t, s.ledger, young, old)

				path := filepath.Join(dir, ledger.DatabaseFile)
				db, err := sql.Open("sqlite", path)
				check(t, err)
				defer db.Close()
				reader, err := db.Begin()
				check(t, err)
				check(t, reader.QueryRow("SELECT count(*) FROM records").Scan(new(int)))
				if err := pass(ctx, s); !errors.Is(err, ledger.ErrUnavailable) {
					t.Fatalf("beside a reader: %v", err)
				}
				check(t, reader.Rollback())
				if restart { // the first is left open, as a crash leaves its files
					s = New(lt.Open(t, ledger.Options{StateDir: dir}), nil, 0)
				}

				check(t, pass(ctx, s))
				wal, err := os.Stat(path + "-wal")
				check(t, err)
				if wal.Size() != 0 {
					t.Errorf("the write-ahead log still has %d bytes", wal.Size())
				}
			})
		}
	}
}

func TestSummaryKeepsAHostApartFromItsPort(t *testing.T) {
	for host, want := range map[string]string{"git.example.org": "git.example.org:443", "192.0.2.1": "192.0.2.1:443", "2001:db8::1": "[2001:db8::1]:443"} {
		fields := summarize(policies.Input{Connection: &policies.Connection{Host: host, Port: 443}})
		if !slices.Contains(fields, client.Field{Name: "Connection", Value: want}) {
			t.Errorf("%s is not in %v", want, fields)
		}
	}
}
