package policies_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/runner"
)

func humanEval(b *testing.B) (programs []string) {
	file, err := os.Open(os.Getenv("HUMANEVAL"))
	if err != nil {
		b.Fatalf("set HUMANEVAL to the path of HumanEval.jsonl.gz: %v", err)
	}
	defer file.Close()
	lines, err := gzip.NewReader(file)
	if err != nil {
		b.Fatal(err)
	}
	for decoder := json.NewDecoder(lines); decoder.More(); {
		var p map[string]string
		if err := decoder.Decode(&p); err != nil {
			b.Fatal(err)
		}
		programs = append(programs, p["prompt"]+p["canonical_solution"]+"\n"+p["test"]+"\ncheck("+p["entry_point"]+")\n")
	}
	return programs
}

// decideAndEncode is the rest of what depends on the rules, once the content is read: evaluating, and encoding the input for the log.
func decideAndEncode(b *testing.B, revision *policies.Revision, in *policies.Input) {
	decide(b, revision, in)
	in.Content = content.Stored(in.Content)
	policytest.JSON(b, in)
}

// medianMS times work for each revision in turn, so that a busy machine slows them alike.
func medianMS(rounds int, revisions []*policies.Revision, work func(*policies.Revision)) []float64 {
	times, medians := make([][]time.Duration, len(revisions)), make([]float64, len(revisions))
	for range rounds {
		for i, revision := range revisions {
			began := time.Now()
			work(revision)
			times[i] = append(times[i], time.Since(began))
		}
	}
	for i := range times {
		slices.Sort(times[i])
		medians[i] = times[i][rounds/2].Seconds() * 1000
	}
	return medians
}

func BenchmarkContentOfHumanEval(b *testing.B) {
	revisions, programs := []*policies.Revision{load(b), load(b, "data.yaml", contentRules)}, humanEval(b)
	first := medianMS(1, revisions[1:], func(r *policies.Revision) { withCode(r, programs[0]) })
	var plain, added []float64
	denied := 0
	for b.Loop() {
		plain, added, denied = nil, nil, 0
		for _, code := range programs {
			ms := medianMS(21, revisions, func(r *policies.Revision) { decideAndEncode(b, r, withCode(r, code)) })
			if plain, added = append(plain, ms[0]), append(added, ms[1]-ms[0]); !decide(b, revisions[1], withCode(revisions[1], code)).Allow {
				denied++
			}
		}
	}
	slices.Sort(plain)
	slices.Sort(added)
	b.ReportMetric(plain[len(plain)/2], "plain-ms")
	b.ReportMetric(added[len(added)/2], "added-ms")
	b.ReportMetric(added[len(added)-1], "most-added-ms")
	b.ReportMetric(first[0], "first-use-ms")
	b.ReportMetric(float64(denied), "denied")
}

// BenchmarkContentBySize also has a policy that does not read content, whose time must not grow at all.
func BenchmarkContentBySize(b *testing.B) {
	revisions := []*policies.Revision{load(b), load(b, "data.yaml", contentRules)}
	for _, kind := range []struct{ name, file, unit string }{
		{"python", "a.py", strings.Join(humanEval(b), "\n")},
		{"nested strings", "a.py", strings.Repeat("f'{", 150) + "x" + strings.Repeat("}'", 150) + "\n"},
		{"shell", "a.sh", "python3 -c 'import a' | sort >out\n"},
		{"keywords", "a.txt", "key.secret.token.api.auth."},
		{"curl", "a.txt", "curl "},
	} {
		for _, size := range []int{16 << 10, 64 << 10, 256 << 10, content.MaxItemBytes} {
			data := []byte(strings.ToValidUTF8(strings.Repeat(kind.unit, size/len(kind.unit)+1)[:size], "")) // the cut may split a character
			b.Run(fmt.Sprintf("%s/%dKiB", kind.name, size>>10), func(b *testing.B) {
				var ms []float64
				for b.Loop() {
					ms = medianMS(5, revisions, func(r *policies.Revision) {
						in := plainRun()
						in.Request.Program.Files = []runner.File{{Path: kind.file, SizeBytes: int64(len(data))}}
						if r.ContentReads().Any {
							r.ReadContent(in, content.Sent{Code: []byte("print(2)"), Files: map[string][]byte{kind.file: data}})
						}
						decideAndEncode(b, r, in)
					})
				}
				b.ReportMetric(ms[0], "plain-ms")
				b.ReportMetric(ms[1], "content-ms")
				b.ReportMetric(ms[1]*1e6/float64(size), "ns/byte")
			})
		}
	}
}

// This must stay well within the time after which a decision fails.
func BenchmarkContentOfTheLargestArchive(b *testing.B) {
	modules := "socket"
	for i := range 100 {
		modules += fmt.Sprint(", m", i)
	}
	revision := load(b, "data.yaml", strings.Replace(contentRules, "socket", modules, 1))
	for b.Loop() {
		decideAndEncode(b, revision, archive(b, revision, content.MaxUploadItems+1))
	}
}
