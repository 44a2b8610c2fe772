package replay

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// replayNiceness lowers a worker's CPU priority below that of live decisions.
const replayNiceness = 10

// Runner runs callers' replays, each in a worker process of its own.
type Runner struct {
	Worker func(context.Context) *exec.Cmd
	// The limits of one replay.
	MemoryBytes          int64
	CompileTime, RunTime time.Duration
	Decisions            int
}

// NewRunner takes a function that returns a command which calls [RunWorker]. With nil, every replay is refused.
func NewRunner(worker func(context.Context) *exec.Cmd) Runner {
	return Runner{Worker: worker, MemoryBytes: 512 << 20, CompileTime: 30 * time.Second, RunTime: access.MaxReplayTime, Decisions: 100_000}
}

func replayLimit(format string, args ...any) error {
	return problem.New(http.StatusUnprocessableEntity, "replay_limit", format, args...)
}

// Replay implements [access.Replayer].
func (r Runner) Replay(ctx context.Context, source access.ReplaySource, candidate *client.Candidate) (client.ReplayReport, error) {
	if r.Worker == nil {
		return client.ReplayReport{}, problem.New(http.StatusNotImplemented, "replay_unavailable", "this gateway was started without a replay worker")
	}
	if over, err := source.Exceeds(ctx, r.Decisions); err != nil {
		return client.ReplayReport{}, err
	} else if over {
		return client.ReplayReport{}, replayLimit(`more than %d decisions match; narrow the filter, such as with "since"`, r.Decisions)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(r.RunTime, func() {
		stop(replayLimit("the replay took longer than %v; narrow the filter, or look for a slow rule", r.RunTime))
	}).Stop()
	var stderr headBuffer
	cmd := r.Worker(ctx)
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = []string{}, &stderr, &syscall.SysProcAttr{Setpgid: true}
	to, inErr := cmd.StdinPipe()
	from, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return client.ReplayReport{}, err
	}
	if err := cmd.Start(); err != nil {
		return client.ReplayReport{}, fmt.Errorf("starting the replay worker: %w", err)
	}
	// On Linux each thread has a priority, and only the process group names them all.
	_ = syscall.Setpriority(syscall.PRIO_PGRP, cmd.Process.Pid, replayNiceness) // it fails if the gateway's is lower already
	report, err := r.exchange(ctx, stop, source, candidate, to, from)
	cause := context.Cause(ctx)
	stop(nil)
	_ = cmd.Wait() // it was killed, unless it had ended; err says which
	switch text := stderr.text.String(); {
	case err == nil:
		return report, nil
	case cause != nil:
		return client.ReplayReport{}, cause
	case strings.Contains(text, outOfMemory), strings.Contains(text, "cannot allocate memory"):
		return client.ReplayReport{}, replayLimit("the replay needed more than %d MiB of memory; look for a rule that builds a large value", r.MemoryBytes>>20)
	case strings.Contains(text, policies.ErrOverloaded.Error()):
		return client.ReplayReport{}, problem.New(http.StatusServiceUnavailable, "overloaded", "%v", policies.ErrOverloaded).Retry(30)
	case text != "":
		// This goes to the operator's log, and not to the caller.
		return client.ReplayReport{}, fmt.Errorf("the replay worker failed: %s", text)
	}
	return client.ReplayReport{}, err
}

func (r Runner) exchange(ctx context.Context, stop context.CancelCauseFunc, source access.ReplaySource, candidate *client.Candidate,
	to io.WriteCloser, from io.Reader,
) (report client.ReplayReport, err error) {
	out, in := gob.NewEncoder(to), gob.NewDecoder(from)
	start := replayStart{MemoryBytes: r.MemoryBytes, CPUTime: r.RunTime}
	if candidate != nil {
		start.HasCandidate, start.Files, start.HidesText = true, candidate.Files, !source.MayReadContent()
	}
	compiling := time.AfterFunc(r.CompileTime, func() { stop(replayLimit("the candidate took longer than %v to compile", r.CompileTime)) })
	var compiled replayCompiled
	if err = out.Encode(start); err == nil {
		err = in.Decode(&compiled)
	}
	if compiling.Stop(); err != nil {
		return report, err
	}
	if compiled.Error != "" {
		return report, problem.New(http.StatusBadRequest, "invalid_policy", "%s", compiled.Error)
	}
	if start.HidesText && (compiled.Reads.Text || compiled.Reads.Digests) {
		return report, errReadsText()
	}
	feed := replayFeed{source: source, ownRevisions: candidate == nil, predicates: map[string]bool{}}
	err = source.Inputs(ctx, compiled.Digest, contentScope(candidate != nil, compiled.Reads), func(record audit.Record) error {
		item, err := feed.item(ctx, record)
		if err != nil {
			return err
		}
		return out.Encode(item)
	})
	if err == nil {
		err = to.Close()
	}
	if err == nil {
		err = in.Decode(&report)
	}
	if report.Differences == nil {
		report.Differences = []client.Difference{} // gob drops an empty list
	}
	return report, err
}

// workerPredicateBytes is how much a worker may keep of predicates before it must drop them.
const workerPredicateBytes = 32 << 20

// replayFeed remembers what a worker holds, so that revisions and predicates are not sent with every record.
type replayFeed struct {
	source         access.ReplaySource
	ownRevisions   bool
	revision       string
	predicates     map[string]bool
	predicateBytes int
}

func (f *replayFeed) item(ctx context.Context, record audit.Record) (item replayItem, err error) {
	item = replayItem{Record: record, Predicates: map[string][]byte{}, DropPredicates: f.predicateBytes > workerPredicateBytes}
	if item.DropPredicates {
		clear(f.predicates)
		f.predicateBytes = 0
	}
	if f.ownRevisions && !record.Erased && record.Leaf.Policy != f.revision {
		if item.Revision, err = f.source.Revision(ctx, record.Leaf.Policy); err != nil {
			return item, err
		}
		f.revision = record.Leaf.Policy
	}
	digests, err := predicate.Digests(record.Payloads[audit.PayloadInput])
	for _, digest := range digests {
		if err == nil && digest != "" && !f.predicates[digest] {
			item.Predicates[digest], err = f.source.Predicate(ctx, digest)
			f.predicates[digest], f.predicateBytes = true, f.predicateBytes+len(item.Predicates[digest])
		}
	}
	return item, err
}

// headBuffer keeps the start of what is written to it.
type headBuffer struct{ text strings.Builder }

func (b *headBuffer) Write(p []byte) (int, error) {
	b.text.Write(p[:min(len(p), 1024-b.text.Len())])
	return len(p), nil
}
