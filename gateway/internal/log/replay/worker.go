package replay

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// A gateway sends its worker a replayStart, gets a replayCompiled, sends a replayItem
// for each decision, closes the stream, and gets the report.
type (
	replayStart struct {
		HasCandidate bool
		Files        map[string]string
		MemoryBytes  int64
		CPUTime      time.Duration
		HidesText    bool
	}
	replayCompiled struct {
		Digest, Error string
		Reads         policies.ContentReads
	}
	replayItem struct {
		Record audit.Record
		// Revision is the record's own, when there is no candidate and the record before had another.
		Revision []byte
		// Predicates are those that the input names and the worker does not have.
		Predicates map[string][]byte
		// DropPredicates has the worker drop those that it has, before it adds these.
		DropPredicates bool
	}
)

// outOfMemory is in what a worker prints when it passes its limit, as it is in the Go runtime's message.
const outOfMemory = "out of memory"

// RunWorker is the body of the process that a [Runner] starts.
// Rego can allocate without bound, so a caller's policy never runs in the gateway's own
// process. It limits the whole process, and ends it when that passes its memory limit.
func RunWorker(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	in, out := gob.NewDecoder(stdin), gob.NewEncoder(stdout)
	var start replayStart
	if err := in.Decode(&start); err != nil {
		return fmt.Errorf("only a gateway runs this command: %w", err)
	}
	if err := limitOwnProcess(start); err != nil {
		return err
	}
	var candidate *policies.Revision
	var compiled replayCompiled
	if start.HasCandidate {
		var err error
		if candidate, err = site.LoadFiles(start.Files); err != nil {
			// No input has been read yet, so this error can quote none.
			return out.Encode(replayCompiled{Error: fmt.Sprintf("%.4000v", err)})
		}
		compiled.Digest, compiled.Reads = candidate.Digest(), candidate.ContentReads()
	}
	if err := out.Encode(compiled); err != nil {
		return err
	}
	history := &pipedHistory{in: in, predicates: map[string][]byte{}}
	report, err := replayer{history: history, candidate: candidate, workers: 1, confidential: true, hidesText: start.HidesText}.run(ctx, Options{})
	if err != nil {
		return err
	}
	return out.Encode(report)
}

func limitOwnProcess(start replayStart) error {
	runtime.GOMAXPROCS(1)
	debug.SetMemoryLimit(start.MemoryBytes / 2)
	// The gateway enforces the time limit. This limit ends a worker whose gateway was killed.
	seconds := uint64(start.CPUTime/time.Second) + 1
	if err := unix.Setrlimit(unix.RLIMIT_CPU, &unix.Rlimit{Cur: seconds, Max: seconds}); err != nil {
		return fmt.Errorf("limiting CPU time: %w", err)
	}
	// Only Linux enforces RLIMIT_DATA, so the worker also watches itself.
	go watchOwnMemory(uint64(start.MemoryBytes))
	if runtime.GOOS != "linux" {
		return nil
	}
	// If the host or the container runs out of memory anyway, the kernel should pick this process.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0) // the limits hold without it
	if err := unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: uint64(start.MemoryBytes), Max: uint64(start.MemoryBytes)}); err != nil {
		return fmt.Errorf("limiting memory: %w", err)
	}
	return nil
}

func watchOwnMemory(limit uint64) {
	mapped := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	for range time.Tick(5 * time.Millisecond) {
		if metrics.Read(mapped); mapped[0].Value.Uint64() > limit {
			fmt.Fprintln(os.Stderr, outOfMemory)
			os.Exit(2)
		}
	}
}

// pipedHistory is the decisions that a gateway sends to its worker.
type pipedHistory struct {
	in         *gob.Decoder
	revision   []byte
	predicates map[string][]byte
}

func (h *pipedHistory) AuditInputsWithContent(_ context.Context, _ audit.Filter, _ client.ContentScope, fn func(audit.Record) error) error {
	for {
		var item replayItem
		if err := h.in.Decode(&item); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if item.Revision != nil {
			h.revision = item.Revision
		}
		if item.DropPredicates {
			clear(h.predicates)
		}
		maps.Copy(h.predicates, item.Predicates)
		if err := fn(item.Record); err != nil {
			return err
		}
	}
}

// AuditRevision is asked only for the revision of the current record, and its caller checks the digest.
func (h *pipedHistory) AuditRevision(context.Context, string) ([]byte, error) { return h.revision, nil }

func (h *pipedHistory) AuditPredicate(_ context.Context, digest string) ([]byte, error) {
	return h.predicates[digest], nil
}

func (h *pipedHistory) AuditPayload(context.Context, io.Writer, string, string) error {
	return errors.ErrUnsupported
}

func (h *pipedHistory) AuditRecord(context.Context, string) (audit.Record, error) {
	return audit.Record{}, errors.ErrUnsupported
}
