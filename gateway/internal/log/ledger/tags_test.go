package ledger_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

func TestErasureLeavesNoTagInAnyFile(t *testing.T) {
	l, dir := newFileLog(t)
	// Two full segments and an open one, in pages that are split many times. Every other record is old.
	const records = 9000
	tags := func(i int) []string {
		return []string{fmt.Sprint("user=person-", i), fmt.Sprint("task=", i%2, "-", i/40)}
	}
	lt.Fill(t, l, records, func(i int) []ledger.Entry {
		e := lt.Tagged(lt.Denial("ci", "a"), tags(i)...)
		e.Leaf.Time = epoch.Add(time.Duration(i%2) * time.Hour)
		return []ledger.Entry{e}
	})
	if erased := must(l.Expire(t.Context(), epoch.Add(time.Minute))); erased != records/2 {
		t.Fatalf("erased %d", erased)
	}
	files, stored := allFiles(t, dir), map[[8]byte]bool{}
	wanted := map[[8]byte]bool{}
	for i := range records {
		for _, tag := range tags(i) {
			wanted[[8]byte(ledger.TagDigest(tag))] = true
		}
	}
	for at := range len(files) - 8 {
		if wanted[[8]byte(files[at:])] {
			stored[[8]byte(files[at:])] = true
		}
	}
	left := 0
	for i := range records {
		for _, tag := range tags(i) {
			if has := stored[[8]byte(ledger.TagDigest(tag))]; i%2 == 0 && has {
				left++
			} else if i%2 == 1 && !has {
				t.Fatal("the search does not find a digest that is there")
			}
		}
	}
	if left > 0 || bytes.Contains(files, []byte("person-")) {
		t.Errorf("%d digests of erased tags are still in the state folder", left)
	}
	for _, i := range []int{0, 1, 4100, 4101, records - 2, records - 1} {
		for n, pair := range tags(i) {
			f := audit.Filter{Tags: must(audit.ParseTags([]string{pair})), Oldest: i%3 == 0}
			if got := must(l.List(t.Context(), f)).Records; len(got) != i%2*[]int{1, 20}[n] {
				t.Errorf("%s has %d records", pair, len(got))
			}
		}
	}
	lt.Verify(t, l)
}

func TestATagIsFoundInEverySegmentAndAnEditedIndexFails(t *testing.T) {
	l, dir := newLog(t)
	lt.Append(t, l, lt.Tagged(lt.Denial("a", "x"), "task=mine"), lt.Tagged(lt.Denial("b", "x"), "task=theirs"))
	lt.Fill(t, l, 8500, func(i int) []ledger.Entry {
		return []ledger.Entry{lt.Tagged(lt.Denial("ci", "x"), fmt.Sprint("n=", i%100))}
	})
	for _, oldest := range []bool{false, true} {
		var indexes []int64
		for f, more := (audit.Filter{Tags: audit.Tags{"n": "7"}, Oldest: oldest, Limit: 9}), true; more; more = f.Cursor != "" {
			page := must(l.List(t.Context(), f))
			for _, record := range page.Records {
				if indexes = append(indexes, record.Index); must(must(l.Get(t.Context(), record.Leaf.ID)).Caller()).Tags["n"] != "7" {
					t.Errorf("record %d has another tag", record.Index)
				}
			}
			f.Cursor = page.Next
		}
		if !oldest {
			slices.Reverse(indexes)
		}
		if len(slices.Compact(indexes)) != 85 || !slices.IsSorted(indexes) {
			t.Errorf("found %v", indexes)
		}
	}

	// Each edit lies before the last, so it is the first that is met.
	mine := fmt.Sprintf("x'%x'", ledger.TagDigest("task=mine"))
	for _, edit := range [][2]string{
		{"DELETE FROM record_tags WHERE id = 8400", "lacks the tags of record 8400"},
		{"DELETE FROM bucket_tags WHERE id >= 64", "tags are wrong from 4096 on"},
		{fmt.Sprintf("UPDATE bucket_tags SET entries = x'%x0002'", ledger.TagDigest("task=mine")), "tags are wrong from 0 on"},
		{"UPDATE record_tags SET entries = " + mine + " WHERE id = 2", "gives record 2 other tags"},
	} {
		tamper(t, dir, edit[0])
		_, err := l.Verify(t.Context(), audit.Trust{}, nil)
		wantError(t, err, audit.ErrInvalid, edit[1])
	}
	// The index now leads from one task's tag to another's record.
	f := audit.Filter{Tags: audit.Tags{"task": "mine"}}
	if found := must(l.List(t.Context(), f)).Records; len(found) != 1 || found[0].Leaf.Principal != "b" {
		t.Fatalf("got %+v", found)
	}
	_, err := l.Select(t.Context(), f, nil)
	wantError(t, err, ledger.ErrNothingSelected, "")
}
