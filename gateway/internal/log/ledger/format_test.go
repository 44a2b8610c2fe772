package ledger

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

func TestDictionaryNeverChanges(t *testing.T) {
	if got := fmt.Sprintf("%x", sha256.Sum256(dictionaryV1)); got != "14eca0c55d9beee9c2409a07ffb76ad0d8738c2a0f38701283766230b1f118b0" {
		t.Errorf("the dictionary's hash is %s; stored payloads need the old one, so add an encoding instead", got)
	}
}

func FuzzBody(f *testing.F) {
	c, err := newCodec()
	if err != nil {
		f.Fatal(err)
	}
	s := secret(bytes.Repeat([]byte{7}, secretSize))
	f.Add("code", []byte("print(1)"))
	f.Add("", bytes.Repeat([]byte{0xff}, maxS2Bytes))
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		want := map[string][]byte{name: data, name + "2": {}}
		body, err := c.seal(s, want)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := c.open(s, body); err != nil || !cmp.Equal(want, got, cmp.Comparer(bytes.Equal)) {
			t.Fatalf("got %q, %v", got, err)
		}
		// Any bytes, well compressed and encrypted, must not make the reader panic.
		body = c.compress(data)
		if err := s.crypt(body[1:]); err != nil {
			t.Fatal(err)
		}
		_, _ = c.open(s, body)
		_, _ = c.decompress(encodingS2, data)
	})
}

func FuzzSummary(f *testing.F) {
	b := newBlock(0)
	for range blockSize {
		b.add(&audit.Leaf{}, []string{"kind=decision"})
	}
	row, _ := b.stored()
	f.Add(row.Summary)
	f.Add(row.Summary[:len(row.Summary)-1])
	f.Fuzz(func(t *testing.T, data []byte) {
		if b, err := parseSummary(0, data); err == nil && len(b.times) != blockSize {
			t.Errorf("a block of %d records", len(b.times))
		}
	})
}
