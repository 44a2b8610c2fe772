// Package ledgertest makes real logs, and records like a gateway's, for tests.
package ledgertest

import (
	"crypto/sha256"
	_ "embed" // for the sample input
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
)

// sampleInput is the policy input of a small Python run.
//
//go:embed input.json
var sampleInput string

// Open opens the log in o.StateDir, making it if need be, until the test ends.
// The build tag "postgres" puts a new log in PostgreSQL.
func Open(t testing.TB, o ledger.Options) *ledger.Ledger {
	t.Helper()
	if o.StateDir == "" {
		o.StateDir = t.TempDir()
	}
	if o.DatabaseURL == "" {
		o.DatabaseURL = storetest.URL(t, o.StateDir)
	}
	if err := ledger.CreateShared(t.Context(), o.StateDir, o.DatabaseURL); err != nil {
		t.Fatal(err)
	}
	l, err := ledger.Open(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// Digest returns a digest that stands for name.
func Digest(name string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(name))) }

// Run returns the allowed decision of a small run.
func Run(principal, code string) ledger.Entry {
	input := strings.Replace(strings.Replace(sampleInput, "PRINCIPAL", principal, 1), "TIME", time.Now().UTC().Format(time.RFC3339Nano), 1)
	return ledger.Entry{
		Leaf: audit.Leaf{
			Kind: audit.KindDecision, ID: ledger.NewID(), Principal: principal, Door: "rest", Action: "run",
			Verdict: audit.VerdictAllow, Executes: true, Policy: Digest("policy"), Image: Digest("image"),
		},
		Payloads: map[string][]byte{
			audit.PayloadInput:    []byte(strings.TrimSpace(input)),
			audit.PayloadMessages: []byte(`{"allow":true,"profile":"default","violations":[],"warnings":[],"exceptions":[],"fix":[]}`),
			audit.PayloadCode:     []byte(code),
		},
	}
}

// Denial returns a decision that the rules denied.
func Denial(principal string, rules ...string) ledger.Entry {
	e := Run(principal, "print(1)")
	e.Leaf.Verdict, e.Leaf.Executes, e.Leaf.Rules = audit.VerdictDeny, false, rules
	e.Payloads[audit.PayloadMessages] = []byte(`{"allow":false}`)
	return e
}

// Tagged gives an entry tags, each written KEY=VALUE.
func Tagged(e ledger.Entry, pairs ...string) ledger.Entry {
	tags, err := audit.ParseTags(pairs)
	if err != nil {
		panic(err)
	}
	e.Payloads[audit.PayloadCaller], _ = json.Marshal(audit.Caller{Token: "0123456789abcdef", Address: "127.0.0.1", Tags: tags}) // text always encodes
	return e
}

// Outcome returns the outcome of a run.
func Outcome(run ledger.Entry, status, stdout string) ledger.Entry {
	output := fmt.Appendf(nil, `{"status":%q,"exit_code":0,"signal":null,"duration_ms":3,"files":[],"stdout":%q,"stdout_encoding":"utf-8","stderr":"","stderr_encoding":"utf-8"}`, status, stdout)
	leaf := ledger.Outcome(run.Leaf, status)
	leaf.ID = ledger.NewID()
	return ledger.Entry{Leaf: leaf, Payloads: map[string][]byte{audit.PayloadOutput: output}}
}

// Append appends the entries in order, and returns the last one's receipt.
func Append(t testing.TB, l *ledger.Ledger, entries ...ledger.Entry) (receipt audit.Receipt) {
	t.Helper()
	for _, e := range entries {
		var err error
		if receipt, err = l.Append(t.Context(), e); err != nil {
			t.Fatal(err)
		}
	}
	return receipt
}

// Fill appends the entries that each number below n gives, from many goroutines.
func Fill(t testing.TB, l *ledger.Ledger, n int, entries func(i int) []ledger.Entry) {
	t.Helper()
	const callers = 32
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			for i := caller; i < n; i += callers {
				for _, e := range entries(i) {
					if _, err := l.Append(t.Context(), e); err != nil {
						t.Error(err)
						return
					}
				}
			}
		})
	}
	if group.Wait(); t.Failed() {
		t.FailNow()
	}
}

// Trust returns the log's key in force with the receipts.
func Trust(t testing.TB, l *ledger.Ledger, receipts ...audit.Receipt) audit.Trust {
	t.Helper()
	key, err := l.Key(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return audit.Trust{Key: &key, Receipts: receipts}
}

// Verify fails the test unless the log verifies and holds all the receipts.
func Verify(t testing.TB, l *ledger.Ledger, receipts ...audit.Receipt) audit.Report {
	t.Helper()
	report, err := l.Verify(t.Context(), Trust(t, l, receipts...), nil)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
