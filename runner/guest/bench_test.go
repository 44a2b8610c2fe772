package guest_test

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

// BenchmarkRun reports the median time of a run, leaving out the priming.
func BenchmarkRun(b *testing.B) {
	for _, tier := range enginetest.Tiers() {
		for _, c := range []struct {
			name string
			job  job
			warm bool
		}{
			{"true", command("true"), false},
			{"cell", cell("1 + 1"), false},
			{"cold", python("print(2)"), false},
			{"warm", python("print(2)").with(func(j *job) { j.Last = true }), true},
		} {
			b.Run(tier+"/"+c.name, func(b *testing.B) {
				sandbox := enginetest.Start(b, tier, unthrottled)
				var times []time.Duration
				for b.Loop() {
					if c.warm {
						must(b, sandbox.Prime(b.Context(), c.job.Program, c.job.IO.Env))
					}
					time.Sleep(5 * time.Millisecond) // a request finds the sandbox idle
					began := time.Now()
					succeed(b, sandbox, c.job)
					times = append(times, time.Since(began))
				}
				slices.Sort(times)
				b.ReportMetric(float64(times[len(times)/2]), "ns/op")
				b.ReportMetric(float64(times[0]), "fastest-ns")
			})
		}
	}
}

func BenchmarkPutAndGet(b *testing.B) {
	content := make([]byte, 4*mebibyte)
	for _, tier := range enginetest.Tiers() {
		b.Run(tier, func(b *testing.B) {
			sandbox := enginetest.Start(b, tier, unthrottled)
			b.SetBytes(2 * int64(len(content)))
			for b.Loop() {
				must(b, sandbox.Put(b.Context(), runner.Entry{Path: "data"}, bytes.NewReader(content)))
				_, file, err := sandbox.Get(b.Context(), "data")
				must(b, err)
				_, err = io.Copy(io.Discard, file)
				must(b, err)
				must(b, file.Close())
			}
		})
	}
}
