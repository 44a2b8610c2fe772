package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/transparency-dev/formats/log"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/tree"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type holder struct {
	signer note.Signer
	key    Key
}

func newHolder(seed byte) holder {
	private, public, err := note.GenerateKey(rand.NewChaCha8([32]byte{seed}), "example/log")
	return holder{must(note.NewSigner(must(private, err))), must(ParseKey([]byte(public)))}
}

// forged is a log that a test writes by hand, with whichever keys it likes.
type forged struct {
	growth  *tree.Growth
	records []Record
}

func begin(h holder) *forged {
	return (&forged{growth: tree.Edge{}.Grow()}).add(Leaf{Kind: KindKey, Key: h.key.String()})
}

func (f *forged) add(leaf Leaf) *forged {
	leaf.Version = LeafVersion
	data := must(json.Marshal(leaf))
	f.records = append(f.records, Record{Index: f.growth.Size(), Bytes: data})
	f.growth.Append(tlog.RecordHash(data))
	return f
}

func (f *forged) sign(h holder, extension string) []byte {
	root := f.growth.Root()
	body := log.Checkpoint{Origin: h.key.Origin(), Size: uint64(f.growth.Size()), Hash: root[:]}
	return must(note.Sign(&note.Note{Text: string(body.Marshal()) + extension}, h.signer))
}

func (f *forged) handover(from, to holder) Leaf {
	return Leaf{Kind: KindKey, Key: to.key.String(), Handover: string(f.sign(from, HandoverPrefix+to.key.String()+"\n"))}
}

func (f *forged) evidence(h holder) []byte {
	var out bytes.Buffer
	w := must(NewEvidenceWriter(&out, 0))
	for _, r := range f.records {
		must(0, w.Add(r))
	}
	must(0, w.Finish(f.sign(h, "")))
	return out.Bytes()
}

func sampleReceipt(h holder) Receipt {
	f := begin(h).add(Leaf{Kind: KindDecision, ID: "one"}).add(Leaf{Kind: KindDecision, ID: "two"})
	receipt := Receipt{Index: 1, Leaf: f.records[1].Bytes, Checkpoint: f.sign(h, "")}
	for _, hash := range must(f.growth.Prove(1)) {
		receipt.Proof = append(receipt.Proof, hash)
	}
	return receipt
}

func TestForgedLogsFail(t *testing.T) {
	owner, next, thief := newHolder(1), newHolder(2), newHolder(3)
	fresh := func() *forged { return begin(owner) }
	rotated := func() *forged { return fresh().add(fresh().handover(owner, next)) }
	must(VerifyEvidence(bytes.NewReader(rotated().evidence(next)), Trust{Key: &owner.key}, nil))
	stolen := fresh().handover(owner, next)
	stolen.Key = thief.key.String()
	for name, test := range map[string]struct {
		evidence []byte
		want     string
	}{
		"another key's log":        {begin(thief).evidence(thief), "not one of this log's keys"},
		"claims the key":           {fresh().evidence(thief), "not signed by key"},
		"hands over to the key":    {begin(thief).add(begin(thief).handover(thief, owner)).evidence(thief), "not signed by key"},
		"signs its own handover":   {fresh().add(fresh().handover(thief, thief)).evidence(thief), "not handed over"},
		"uses another's handover":  {fresh().add(stolen).evidence(thief), "not handed over"},
		"moves the handover":       {fresh().add(Leaf{Kind: KindDecision}).add(fresh().handover(owner, next)).evidence(next), "the old key signed last"},
		"signs with a retired key": {rotated().evidence(owner), "not signed by key"},
		"has no key":               {(&forged{growth: tree.Edge{}.Grow()}).add(Leaf{Kind: KindDecision}).evidence(owner), "does not name the log's key"},
		"drops a revision":         {fresh().add(Leaf{Kind: KindPolicy, Payloads: map[string]string{"revision": "x"}}).evidence(owner), "never erased"},
		"erases ahead":             {fresh().add(Leaf{Kind: KindErasure, Erases: [][2]int64{{0, 1 << 50}}}).evidence(owner), "earlier records"},
	} {
		if _, err := VerifyEvidence(bytes.NewReader(test.evidence), Trust{Key: &owner.key}, nil); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestParsingAReceiptIsNotVerifyingIt(t *testing.T) {
	owner := newHolder(1)
	for name, edit := range map[string]func(*Receipt){
		"leaf":  func(r *Receipt) { r.Leaf = bytes.Replace(r.Leaf, []byte("one"), []byte("two"), 1) },
		"index": func(r *Receipt) { r.Index = 0 },
		"past":  func(r *Receipt) { r.Index = 3 },
		"proof": func(r *Receipt) { r.Proof[0][0]++ },
		"short": func(r *Receipt) { r.Proof = r.Proof[:1] },
		"key":   func(r *Receipt) { *r = sampleReceipt(newHolder(2)) },
	} {
		receipt := sampleReceipt(owner)
		edit(&receipt)
		if _, err := must(ParseReceipt([]byte(receipt.String()))).Verify(owner.key); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	owner := newHolder(1)
	receipt := sampleReceipt(owner)
	for _, save := range []func(string) string{
		strings.TrimSpace,
		func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		func(s string) string { return "\n" + s + "\n\n" },
	} {
		key := must(ParseKey([]byte(save(owner.key.String() + "\n"))))
		must(0, must(ParseCheckpoint([]byte(save(string(receipt.Checkpoint))))).Verify(key))
		if leaf := must(must(ParseReceipt([]byte(save(receipt.String())))).Verify(key)); leaf.ID != "one" {
			t.Errorf("got %+v", leaf)
		}
	}
}

func TestParseFilter(t *testing.T) {
	now, digest := time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC), strings.Repeat("ab", 32)
	for query, want := range map[string]Filter{
		"verdict=DENY&principal=+CI+&rule=&order=oldest&limit=7": {Verdict: "deny", Principal: "CI", Oldest: true, Limit: 7},
		"since=7d&until=90m": {Since: now.AddDate(0, 0, -7), Until: now.Add(-90 * time.Minute)},
		"since=2027-01-31&until=2027-01-31T13:00:00%2B01:00": {Since: now.Add(-12 * time.Hour), Until: now},
		"since=2027-01-31+12:00&image=repo@sha256:" + digest: {Since: now, Image: "sha256:" + digest},
		"since=Yesterday&until=today":                        {Since: now.Add(-36 * time.Hour), Until: now.Add(-12 * time.Hour)},
		"until=now&tag=a%3Db%3Dc&tag=d%3D&contains=+x":       {Until: now, Kind: KindDecision, Tags: Tags{"a": "b=c", "d": ""}, Contains: " x"},
		"verdict=allow&status=Timeout":                       {Kind: KindDecision, Verdict: "allow", Status: "timeout"},
	} {
		got := must(ParseFilter(must(url.ParseQuery(query)), now))
		if diff := cmp.Diff(want, got) + cmp.Diff(want, must(ParseFilter(got.Query(), now))); diff != "" {
			t.Errorf("%s: %s", query, diff)
		}
	}
	for query, want := range map[string]string{
		"verdict=denied": "allow, deny", "principle=ci": "is not one of", "rule=a&rule=b": "more than once", "limit=0": "1 to 1000",
		"since=lately": "such as", "since=-1h": "such as", "since=1h&until=2h": "before", "image=python:3": "whole digest", "kind=run": "decision,",
		"tag=a": "KEY=VALUE", "tag=a%3D1&tag=a%3D2": "another value", "tag=a%3D1&kind=outcome": "no other kind", "contains=a&kind=token": "no other kind",
	} {
		if _, err := ParseFilter(must(url.ParseQuery(query)), now); !errors.Is(err, ErrBadFilter) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", query, err, want)
		}
	}
}

func TestTheVerifierNeedsNoDatabaseAndNoPolicyEngine(t *testing.T) {
	imports := string(must(exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()))
	for _, unwanted := range []string{"sqlite", "database/sql", "open-policy-agent", "net/http"} {
		if strings.Contains(imports, unwanted) {
			t.Errorf("the package imports %s", unwanted)
		}
	}
}

func FuzzReceipt(f *testing.F) {
	owner := newHolder(1)
	good := sampleReceipt(owner)
	f.Add([]byte(good.String()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if receipt, err := ParseReceipt(data); err == nil {
			if leaf, err := receipt.Verify(owner.key); err == nil && (leaf.ID != "one" || receipt.Index != 1) {
				t.Errorf("a forged receipt verifies: %+v", leaf)
			}
		}
	})
}

func FuzzEvidence(f *testing.F) {
	owner := newHolder(1)
	f.Add(begin(owner).add(Leaf{Kind: KindErasure, Erases: [][2]int64{{0, 0}}}).evidence(owner))
	f.Add([]byte(`{"format":"sallyport-evidence","version":1}` + "\n" + `{"leaf":"{\"v\":1,\"kind\":\"key\"}"}` + "\n" + `{"checkpoint":"x"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if report, err := VerifyEvidence(bytes.NewReader(data), Trust{Key: &owner.key}, nil); err == nil && report.Records != 2 {
			t.Errorf("forged evidence verifies: %+v", report)
		}
	})
}

func FuzzFilter(f *testing.F) {
	f.Add("since=7d&until=2099-01-01&verdict=deny&status=x&limit=3&order=oldest")
	f.Add("tag=a%3Db&tag=c%3D&contains=+x&since=today&summaries=true&checkpoint_size=4&id=x")
	f.Fuzz(func(t *testing.T, text string) {
		query, _ := url.ParseQuery(text)
		now := time.Unix(2e9, 0)
		if want, err := ParseFilter(query, now); err == nil {
			if got, err := ParseFilter(want.Query(), now); err != nil || !cmp.Equal(want, got) {
				t.Errorf("%+v came back as %+v, %v", want, got, err)
			}
		}
	})
}
