package idempotency

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

func keptReply(principal, decision string, result client.Result) *reply {
	return &reply{
		principal: principal, key: sha256.Sum256([]byte(decision)), at: time.Now(),
		response: client.Response{Decision: client.Decision{ID: decision}, Result: &result},
	}
}

func (r *Store) holds(entry *reply) bool {
	_, ok := r.kept.find(entry.principal, entry.key)
	return ok
}

func TestOnePrincipalCannotEvictAnothersReplies(t *testing.T) {
	t.Parallel()
	r, large := New(nil), client.Result{Stdout: strings.Repeat("x", 1<<20)}
	modest := keptReply("modest", "first", large)
	r.kept.add(modest)
	for principal := range 8 {
		var latest *reply
		for i := range 100 {
			latest = keptReply(fmt.Sprint("greedy-", principal), fmt.Sprint(i), large)
			r.kept.add(latest)
		}
		if own := r.kept.byPrincipal[latest.principal].bytes; own > principalReplyBytes || r.kept.bytes > keptReplyBytes || !r.holds(modest) || !r.holds(latest) {
			t.Fatalf("%s has %d of %d bytes; the modest reply is kept: %t; the latest: %t", latest.principal, own, r.kept.bytes, r.holds(modest), r.holds(latest))
		}
	}
	if r.kept.expire(time.Now().Add(keptReplyAge)); r.kept.bytes != 0 || len(r.kept.byPrincipal) != 0 {
		t.Errorf("after a day, %d bytes of %d principals are kept", r.kept.bytes, len(r.kept.byPrincipal))
	}
}

func TestAnErasedDecisionsReplyLeavesMemory(t *testing.T) {
	t.Parallel()
	log := lt.Open(t, ledger.Options{})
	r := New(log)
	answers := make([]*reply, 4)
	for i := range answers {
		run := lt.Run("agent", "print(1)")
		lt.Append(t, log, run, lt.Outcome(run, "exited", "1\n"))
		answers[i] = keptReply("agent", run.Leaf.ID, client.Result{Stdout: "1\n"})
	}
	erase := func(entry *reply) {
		if _, err := log.Erase(t.Context(), entry.response.Decision.ID, ledger.EraseOptions{By: "admin", Reason: "a test"}); err != nil {
			t.Fatal(err)
		}
	}
	wantAfterSweep := func(want int) {
		t.Helper()
		err := r.Sweep(t.Context())
		// At the zero time nothing has expired, so this only lists the replies.
		if kept := r.kept.expire(time.Time{}); err != nil || len(kept) != want || !r.holds(answers[0]) {
			t.Fatalf("%d replies are kept, want %d with the first among them; %v", len(kept), want, err)
		}
	}
	for _, entry := range answers[:3] {
		r.kept.add(entry)
	}
	wantAfterSweep(3)
	erase(answers[1])
	wantAfterSweep(2)
	erase(answers[2])
	erase(answers[3])
	wantAfterSweep(1)
	r.kept.add(answers[3])
	wantAfterSweep(1)
}

func TestACancelledReplyIsKeptOnlyIfTheWorkBegan(t *testing.T) {
	t.Parallel()
	log := lt.Open(t, ledger.Options{})
	r := New(log)
	for outcome, want := range map[string]bool{"cancelled": true, "not_started": false} {
		run := lt.Run("agent", "print(1)")
		lt.Append(t, log, run, lt.Outcome(run, outcome, ""))
		entry := keptReply("agent", run.Leaf.ID, client.Result{Status: "cancelled"})
		if r.keep(t.Context(), entry); r.holds(entry) != want {
			t.Errorf("with the outcome %s, kept is %t", outcome, !want)
		}
	}
}
