//go:build cluster

package clustertest

import (
	"slices"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// BenchmarkRun times one small program through a deployed replica, as a caller sees it.
func BenchmarkRun(b *testing.B) {
	s := deploy(b)
	s.accept(b)
	// The pool has no member with that much memory.
	cold := python("print(2)")
	cold.Limits.Memory = "65MiB"
	for name, request := range map[string]client.Request{"warm": python("print(2)"), "cold": cold} {
		b.Run(name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				time.Sleep(4 * time.Second) // the pool fills, and the last Pod goes
				began := time.Now()
				response, err := s.at(0, s.agent).Run(b.Context(), request)
				took = append(took, time.Since(began))
				stdout(b, response, err)
			}
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)/2]), "ns/op")
			b.ReportMetric(float64(took[len(took)-1]), "worst-ns")
		})
	}
}
