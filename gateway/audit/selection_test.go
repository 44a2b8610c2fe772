package audit

import (
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"math/rand/v2"
	"testing"

	"golang.org/x/mod/sumdb/tlog"
)

func TestIndexSetAgreesWithAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var set indexSet
		want := map[int64]bool{}
		for index := r.Int64N(70); index < 400; index += 1 + r.Int64N(70) {
			set.add(index)
			want[index] = true
		}
		for range 6 {
			first := r.Int64N(200) * r.Int64N(3)
			last := first + r.Int64N(150)
			set.remove(first, last)
			maps.DeleteFunc(want, func(index int64, _ bool) bool { return first <= index && index <= last })
			least, found := set.least()
			for index := range want {
				if !found || index < least {
					t.Fatalf("%v has lost %d", set, index)
				}
			}
			if found && !want[least] {
				t.Fatalf("%v still has %d", set, least)
			}
		}
	}
}

func FuzzSelection(f *testing.F) {
	owner := newHolder(1)
	log := begin(owner).add(Leaf{Kind: KindRefusal, ID: "theirs"}).add(Leaf{Kind: KindRefusal, ID: "mine"})
	var zipped bytes.Buffer
	w, hash := must(NewSelectionWriter(&zipped, Filter{ID: "mine"}, 2)), tlog.RecordHash(log.records[1].Bytes)
	for _, err := range []error{w.Add(log.records[0]), w.Skip(2, [][]byte{hash[:]}), w.Add(log.records[2]), w.Finish(log.sign(owner, ""))} {
		must(0, err)
	}
	good := must(io.ReadAll(must(gzip.NewReader(&zipped))))
	must(VerifyEvidence(bytes.NewReader(good), Trust{Key: &owner.key}, nil))
	f.Add(good)
	f.Add(bytes.Replace(good, []byte(`"skip_to":2`), []byte(`"skip_to":1152921504606846975`), 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		var read []Record
		if _, err := ReadEvidence(bytes.NewReader(data), Trust{Key: &owner.key}, nil, func(r Record) error { read = append(read, r); return nil }); err != nil {
			return
		}
		for _, r := range read {
			if r.Index > 2 || !bytes.Equal(r.Bytes, log.records[r.Index].Bytes) {
				t.Errorf("a forged record verifies: %+v", r)
			}
		}
	})
}

func FuzzTags(f *testing.F) {
	f.Add("task=1", "user=a=b")
	f.Add("a=1", "a=2")
	f.Fuzz(func(t *testing.T, one, other string) {
		if tags, err := ParseTags([]string{one, other}); err == nil {
			if again, err := ParseTags(tags.Pairs()); err != nil || !maps.Equal(tags, again) || !tags.Has(must(ParseTags([]string{one}))) {
				t.Errorf("%v came back as %v, %v", tags, again, err)
			}
		}
	})
}
