// Package ledger writes and reads the audit log.
//
// A record is on disk before Append returns its receipt, and the checkpoint of a failed transaction is never
// returned. The writer signs only trees that extend the last one it saw, from hashes that a signature covers, so
// it never turns tampering into a valid checkpoint. Several processes may append to one log.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// DefaultMinFreeBytes is the disk space reserved for outcomes, unless Options set another amount.
const DefaultMinFreeBytes = 128 << 20

// The errors that callers tell apart.
var (
	// ErrUnavailable means that a record may or may not have been written. Its action must not happen.
	ErrUnavailable = errors.New("the audit log cannot be written")
	// ErrLowDisk comes with ErrUnavailable when new work is refused to keep the disk space reserved for outcomes.
	ErrLowDisk = errors.New("its disk is nearly full")
	// ErrForked means that the database does not continue the log that was last seen here.
	ErrForked = errors.New("the database does not continue this folder's log")
	// ErrNoLog means that the state folder has no database.
	ErrNoLog = errors.New("there is no audit log")
	// ErrNotFound means that the log has no such record.
	ErrNotFound = errors.New("no such record")
)

// Options configure a Ledger. Only StateDir is needed.
type Options struct {
	StateDir string
	// DatabaseURL, if set, names the PostgreSQL database that holds the log.
	DatabaseURL string
	Now         func() time.Time
	Log         *slog.Logger
	// MinFreeBytes is the free space below which new decisions are refused.
	MinFreeBytes int64
	// Intercept lets a test make a storage step fail.
	Intercept store.Interceptor
}

// Ledger is a log that is open for appending.
type Ledger struct {
	*Reader
	dir     string
	now     func() time.Time
	log     *slog.Logger
	minFree int64
	lock    *os.File

	// head is the last one that was checked or committed. It changes under writing.
	head atomic.Pointer[head]
	// failure is why the last commit failed; nil if it did not.
	failure atomic.Pointer[error]
	// scrubDue says that SQLite's files may still hold something that was deleted.
	scrubDue atomic.Bool
	writing  sync.Mutex
	// open is the writer's copy of the last block of the index; nil if it must be read again.
	open *block

	pending pendingOutcomes
	usage   usage
	// predicates has the digests of some that are known to be stored.
	predicates       *lru.Cache[string, struct{}]
	storingPredicate singleflight.Group

	queue     queue
	stop      chan struct{}
	workers   sync.WaitGroup
	closeOnce sync.Once
}

// Open opens the log of a state folder. Other processes may have it open too.
func Open(ctx context.Context, o Options) (*Ledger, error) {
	if err := o.checkLocation(); err != nil {
		return nil, err
	}
	l := &Ledger{
		dir: o.StateDir, now: o.Now, log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
		minFree: cmp.Or(o.MinFreeBytes, DefaultMinFreeBytes),
		queue:   queue{wake: make(chan struct{}, 1)}, stop: make(chan struct{}),
	}
	if l.now == nil {
		l.now = time.Now
	}
	l.predicates, _ = lru.New[string, struct{}](1024) // it fails only for a size below 1
	var err error
	if l.lock, err = lockFolder(l.dir, unix.LOCK_SH); err != nil {
		return nil, err
	}
	// An earlier process may have ended between a deletion and its scrub.
	if wal, err := os.Stat(filepath.Join(l.dir, DatabaseFile+"-wal")); err == nil {
		l.scrubDue.Store(wal.Size() > 0)
	}
	if l.Reader, err = openDatabase(ctx, l.dir, o.DatabaseURL, o.Intercept); err != nil {
		return nil, errors.Join(err, l.lock.Close())
	}
	if err := l.db.Write(l.firstHead); err != nil {
		return nil, errors.Join(err, l.Reader.Close(), l.lock.Close())
	}
	l.workers.Go(l.writeQueued)
	anchored := l.head.Load()
	l.every(anchorInterval, func() {
		if h := l.head.Load(); h != anchored {
			l.saveAnchor()
			anchored = h
		}
	})
	l.every(retryInterval, func() { _ = l.writePendingOutcomes(context.Background()) }) // the writer logs a failure, once
	return l, nil
}

// every calls fn at each interval, in the background, until the ledger is closed.
func (l *Ledger) every(interval time.Duration, fn func()) {
	l.workers.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-l.stop:
				return
			case <-ticks:
				fn()
			}
		}
	})
}

// Origin names the log. It changes only when a backup is restored.
func (l *Ledger) Origin() string { return l.head.Load().key.public.Origin() }

// Now is the time on the log's clock.
func (l *Ledger) Now() time.Time { return l.now() }

// Store gives the reads of the tables that change together with the log.
func (l *Ledger) Store() store.Queries { return l.db.Queries }

// Healthy returns nil if a decision could be recorded now.
func (l *Ledger) Healthy(ctx context.Context) error {
	if err := l.db.Check(); err != nil {
		return unavailable(err)
	}
	if _, err := l.AvailableBytes(0); err != nil {
		return err
	}
	if err := l.writePendingOutcomes(ctx); err != nil {
		return err
	}
	if l.failure.Load() == nil {
		if !l.Shared() {
			return ctx.Err()
		}
		// A server can go away between two records.
		_, err := l.db.Head(ctx)
		return unavailable(err)
	}
	// A gateway that is reported unready gets no requests, so it must find out by itself that it has recovered.
	return l.SetCursor(ctx, "probe", time.Now().UnixMicro())
}

func unavailable(err error) error {
	if err == nil || errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// Close commits what is queued and closes the log.
func (l *Ledger) Close() (err error) {
	l.closeOnce.Do(func() {
		l.queue.close()
		close(l.stop)
		l.workers.Wait()
		if err := l.writePendingOutcomes(context.Background()); err != nil {
			l.log.Error("some outcomes could not be recorded; they will be closed as unknown", "error", err)
		}
		l.saveAnchor()
		err = errors.Join(l.Reader.Close(), l.lock.Close())
	})
	return err
}
