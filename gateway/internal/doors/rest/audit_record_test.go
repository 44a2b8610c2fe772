package rest

import (
	"bytes"
	"encoding/json"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

func FuzzWriteRecord(f *testing.F) {
	for _, seed := range []string{"", "\x00<\"\\\n\u2028", "\xff", "a" + strings.Repeat("€", 3000)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, payloads := range []audit.Payloads{nil, {"code": payload}, {"code": payload, `"`: []byte("{}")}} {
			want := audit.Record{Index: 7, Leaf: audit.Leaf{ID: "a"}, Payloads: payloads, Outcome: "exited"}
			var line bytes.Buffer
			var got audit.Record
			if err := writeRecord(&line, want); err != nil || bytes.Count(line.Bytes(), []byte("\n")) != 1 {
				t.Fatalf("wrote %q, %v", &line, err)
			}
			if err := json.Unmarshal(line.Bytes(), &got); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
		}
	})
}

func TestWriteRecordCopiesNoPayload(t *testing.T) {
	record := audit.Record{Payloads: audit.Payloads{"zeros": make([]byte, 4<<20), "binary": bytes.Repeat([]byte{0xff}, 4<<20)}}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := writeRecord(io.Discard, record)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > 1<<20 {
		t.Errorf("allocated %d bytes; %v", allocated, err)
	}
}
