package admission

import (
	"context"
	"runtime"
	"time"
)

const (
	// largeRequest is the size from which a request takes turns with other large ones.
	largeRequest = 16 << 10
	// contentionTime is how long the gateway counts as contended after two principals have called.
	contentionTime = 10 * time.Minute
	// maxCommitting is how many requests of a principal that is alone may be evaluated or wait for their commit.
	maxCommitting = 64
	// workWait is the longest wait for a work turn. The turn's holder may be waiting for memory
	// that a waiter holds, so the waiter must go on before the holder gives up.
	workWait = shareWait / 2
)

// turns are semaphores that limit how many cores and log commits one principal keeps busy. A principal
// that is alone may use all. On a contended gateway it must leave half the cores idle and keep each
// commit small, because a Go process with no idle core notices network input only every 10 ms.
type turns struct {
	cores int64
	// A large request holds a turn of large while it is parsed, and from its evaluation to its commit.
	// A small one holds computing and committing for the same two stages.
	large, computing, committing *scheduler
	// working is for the CPU-bound steps of admitted work.
	working *scheduler
	// disks is for reading or copying a whole disk. Its waits do not end when the gateway stops, since a last list of changes is still due then.
	disks *scheduler
}

func newTurns(stopping context.Context) turns {
	scheduler := func(each, total int64) *scheduler {
		return newScheduler(stopping, limits{total: amount{count: total}, share: amount{count: each}, queue: shareQueue, wait: shareWait})
	}
	cores := int64(runtime.GOMAXPROCS(0))
	// A large request takes tens of MiB for a moment, so there are few turns even with many cores.
	large := min(max(cores/2, 1), 2)
	return turns{
		cores: cores, large: scheduler(large, 2*large), computing: scheduler(cores, unlimited),
		committing: scheduler(maxCommitting, unlimited), working: scheduler(max(cores/2, 1), unlimited),
		disks: newScheduler(context.Background(), limits{total: amount{count: unlimited}, share: amount{count: 1}, queue: shareQueue, wait: diskTimeout}),
	}
}

// noteCaller keeps track of whether the gateway is contended. The caller holds g.mu.
func (g *Gate) noteCaller(principal string) {
	if g.lastCaller != principal && g.lastCaller != "" {
		g.contendedUntil = g.options.Now().Add(contentionTime)
	}
	g.lastCaller = principal
}

// contended reports whether more than one principal has called lately.
func (g *Gate) contended() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.options.Now().Before(g.contendedUntil)
}

// computeTurn waits for a turn to parse or evaluate a request of that size.
func (g *Gate) computeTurn(ctx context.Context, principal string, size int64) (*Reservation, error) {
	return g.turn(ctx, principal, size, g.turns.computing, max(g.turns.cores/2, 1))
}

// commitTurn waits for a turn to evaluate and record a request of that size.
func (g *Gate) commitTurn(ctx context.Context, principal string, size int64) (*Reservation, error) {
	return g.turn(ctx, principal, size, g.turns.committing, min(2*g.turns.cores, maxCommitting))
}

// workTurn waits, on a contended gateway, for a turn to start a container or to read and record collected files.
// The work is admitted already, so when the wait is over it goes on, with or without one.
func (g *Gate) workTurn(ctx context.Context, principal string) (end func()) {
	if principal == poolPrincipal || !g.contended() {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, workWait)
	defer cancel()
	turn := g.turns.working.reservation(principal)
	_ = turn.grow(ctx, amount{count: 1})
	return turn.Release
}

// collectTurn is the work turn that a run takes once the files that it collects add up to a chunk.
type collectTurn struct {
	gate      *Gate
	principal string
	bytes     int64
	end       func()
}

func (t *collectTurn) add(ctx context.Context, size int64) {
	if t.bytes += size; t.bytes >= chunkBytes && t.end == nil {
		t.end = t.gate.workTurn(ctx, t.principal)
	}
}

func (t *collectTurn) release() {
	if t.end != nil {
		t.end()
	}
}

func (g *Gate) turn(ctx context.Context, principal string, size int64, small *scheduler, contendedShare int64) (*Reservation, error) {
	turn := small.reservation(principal)
	if size >= largeRequest {
		turn = g.turns.large.reservation(principal)
	} else if g.contended() {
		turn.share.count = contendedShare
	}
	if s := ShareOf(ctx); s != nil {
		// An older request goes first at each step, so few are half parsed at any time.
		turn.arrived = s.request.arrived
	}
	return turn, shareProblem(turn.grow(ctx, amount{count: 1}), principal, "time for parsing and deciding")
}
