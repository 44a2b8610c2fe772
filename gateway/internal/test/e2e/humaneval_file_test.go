//go:build corpus || microvm

package e2e

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// humanEval reads OpenAI's HumanEval from the file that HUMANEVAL names, as programs that exit 0.
func humanEval(t *testing.T) (programs []string) {
	t.Helper()
	file, err := os.Open(os.Getenv("HUMANEVAL"))
	if err != nil {
		t.Fatalf("set HUMANEVAL to the path of HumanEval.jsonl.gz: %v", err)
	}
	defer file.Close()
	lines, err := gzip.NewReader(file)
	gt.Must(t, err)
	for decoder := json.NewDecoder(lines); decoder.More(); {
		var p map[string]string
		gt.Must(t, decoder.Decode(&p))
		programs = append(programs, p["prompt"]+p["canonical_solution"]+"\n"+p["test"]+"\ncheck("+p["entry_point"]+")\n")
	}
	if len(programs) != 164 {
		t.Fatalf("the corpus has %d programs", len(programs))
	}
	return programs
}
