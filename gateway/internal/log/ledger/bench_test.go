package ledger_test

import (
	"sync"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

func BenchmarkAppendAlone(b *testing.B) {
	l, _ := newLog(b)
	for b.Loop() {
		lt.Append(b, l, lt.Run("ci", "print(6 * 7)"))
	}
}

func BenchmarkAppendTogether(b *testing.B) {
	l, _ := newLog(b)
	b.ResetTimer()
	lt.Fill(b, l, b.N, denials)
}

func BenchmarkAppendFromTwoWriters(b *testing.B) {
	one, dir := newLog(b)
	other := lt.Open(b, ledger.Options{StateDir: dir})
	b.ResetTimer()
	var writers sync.WaitGroup
	for _, l := range []*ledger.Ledger{one, other} {
		writers.Go(func() { lt.Fill(b, l, b.N/2, denials) })
	}
	writers.Wait()
}
