package policies

import (
	"fmt"
	"runtime"
	"testing"
	"time"
)

func BenchmarkEvaluate(b *testing.B) { benchmarkEvaluate(b, load(b)) }

func BenchmarkEvaluateWithoutTheMemo(b *testing.B) {
	revision := load(b)
	revision.engine.memo.rules = nil
	benchmarkEvaluate(b, revision)
}

func benchmarkEvaluate(b *testing.B, revision *Revision) {
	for _, bench := range []struct {
		name  string
		allow bool
		vary  func(in *Input, i int)
	}{
		{"code", true, func(in *Input, i int) { in.Request.Program.ScriptBytes = int64(i) }},
		{"command", true, func(in *Input, i int) { in.Command = ParseArgs([]string{"ls", fmt.Sprint(i)}) }},
		{"new limits", true, func(in *Input, i int) { in.Request.Limits.MemoryBytes = new(int64(64<<20 + i)) }},
		{"new principal", true, func(in *Input, i int) { in.Principal.Name = fmt.Sprint("agent", i) }},
		{"denied", false, func(in *Input, _ int) { in.Request.Container.Network = new("bridge") }},
	} {
		b.Run(bench.name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				in := plainRun()
				bench.vary(in, i)
				if verdict := decide(b, revision, in); verdict.Allow != bench.allow {
					b.Fatalf("%+v", verdict)
				}
			}
		})
	}
}

func BenchmarkEvaluateWithALargePredicate(b *testing.B) {
	revision, attestation := load(b, "scan.rego", noCriticals), scanAttestation(8<<20, "LOW")
	run := func(i int) {
		in := plainRun()
		in.Request.Program.ScriptBytes, in.Image.Attestations = int64(i), []Attestation{attestation}
		if !decide(b, revision, in).Allow {
			b.Fatal("denied")
		}
	}
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	began := time.Now()
	run(0)
	first := time.Since(began)
	runtime.GC()
	runtime.ReadMemStats(&after)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		run(i)
	}
	b.ReportMetric(float64(first.Milliseconds()), "first-ms")
	b.ReportMetric(float64(after.HeapAlloc-before.HeapAlloc)/mib, "kept-MiB")
}

func BenchmarkHugeCommand(b *testing.B) {
	revision := load(b, "data.yaml", "modes: {command.allow_list: enforce, command.deny_list: enforce, command.pipe_to_shell: enforce}")
	for name, source := range hugeScripts() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				in := plainRun()
				in.Command = ParseShell(source)
				decide(b, revision, in)
			}
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	for b.Loop() {
		load(b)
	}
}
