package access_test

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func second[T any](_ T, err error) error { return err }

// fixture names its records by what they are.
func fixture(t *testing.T, o ledger.Options) access.Log {
	l := lt.Open(t, o)
	named := func(id string, e ledger.Entry) ledger.Entry { e.Leaf.ID = id; return e }
	other := func(kind, payload string) ledger.Entry {
		return ledger.Entry{Leaf: audit.Leaf{ID: kind, Kind: kind, Principal: "me", Policy: "p"}, Payloads: map[string][]byte{payload: []byte("{}")}}
	}
	mine := named("mine", lt.Run("me", "1"))
	mine.Payloads[audit.PayloadFiles] = []byte("[]")
	lt.Append(t, l, mine, named("outcome", lt.Outcome(mine, "timeout", "")), named("theirs", lt.Denial("other", "a")),
		other("refusal", "detail"), other("shadow", "messages"), other("policy", "revision"), other("token", "detail"))
	return access.Log{Ledger: l}
}

func as(log access.Log, role string) access.View {
	return log.As(auth.Principal{Name: "me", Role: role, Token: "t1"}, "rest")
}

func TestEachRoleSeesOnlyWhatItMay(t *testing.T) {
	everything := map[string]string{
		"mine": "code files input messages", "outcome": "output", "theirs": "code input messages",
		"refusal": "detail", "shadow": "messages", "policy": "revision", "token": "detail",
	}
	for role, want := range map[string]map[string]string{
		auth.RoleAgent:   {"mine": "code files messages", "outcome": "output", "refusal": ""},
		auth.RoleAuthor:  {"mine": "", "outcome": "", "theirs": "", "refusal": "", "shadow": "", "policy": "revision"},
		auth.RoleMonitor: {},
		auth.RoleAuditor: everything,
		auth.RoleAdmin:   everything,
		"unheard-of":     {},
	} {
		t.Run(role, func(t *testing.T) {
			view := as(fixture(t, ledger.Options{}), role)
			listed, got := map[string]bool{}, map[string]string{}
			page, err := view.List(t.Context(), audit.Filter{})
			if errors.Is(err, access.ErrForbidden) != (len(want) == 0) {
				t.Errorf("listing: %v", err)
			}
			for _, r := range page.Records {
				listed[r.Leaf.ID] = r.Payloads == nil
			}
			for id := range everything {
				record, err := view.Read(t.Context(), id)
				if err == nil {
					got[id] = strings.Join(slices.Sorted(maps.Keys(record.Payloads)), " ")
				} else if !errors.Is(err, ledger.ErrNotFound) {
					t.Errorf("%s: %v", id, err)
				}
				if _, proofErr := view.Prove(t.Context(), id); listed[id] != (err == nil) || (proofErr == nil) != (err == nil) || len(record.Salts) != len(record.Payloads) {
					t.Errorf("%s: listed %v, read %v, proved %v, %d salts", id, listed[id], err, proofErr, len(record.Salts))
				}
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestOperationsByRole(t *testing.T) {
	log, ctx := fixture(t, ledger.Options{}), t.Context()
	const readers = "author auditor admin"
	for name, test := range map[string]struct {
		roles string
		do    func(access.View) error
	}{
		"others' records": {readers, func(v access.View) error { return second(v.List(ctx, audit.Filter{Principal: "other"})) }},
		"tokens' records": {"auditor admin", func(v access.View) error { return second(v.List(ctx, audit.Filter{Kind: "token"})) }},
		"overview":        {readers, func(v access.View) error { return second(v.Overview(ctx, time.Unix(0, 0), time.Now(), 1)) }},
		"state":           {readers, func(v access.View) error { return second(v.State(ctx)) }},
		"revision":        {readers, func(v access.View) error { return second(v.Revision(ctx, "p")) }},
		"inputs": {"auditor admin", func(v access.View) error {
			return v.InputsWithContent(ctx, audit.Filter{}, client.ContentNone, func(audit.Record) error { return nil })
		}},
		"export": {"auditor admin", func(v access.View) error { return v.Export(ctx, new(bytes.Buffer), "csv", audit.Filter{}, nil) }},
		"erase":  {"admin", func(v access.View) error { return second(v.Erase(ctx, "theirs", "asked")) }},
	} {
		for role := range strings.FieldsSeq("agent monitor " + readers) {
			want := access.ErrForbidden
			if strings.Contains(test.roles, role) {
				want = nil
			}
			if err := test.do(as(log, role)); !errors.Is(err, want) {
				t.Errorf("%s as %s: got %v, want %v", name, role, err, want)
			}
		}
	}
}

func TestNoPayloadLeavesWithoutARecord(t *testing.T) {
	broken := false
	log := fixture(t, ledger.Options{Intercept: func(_ string, do func() error) error {
		if broken {
			return errors.New("injected")
		}
		return do()
	}})
	view, ctx := as(log, auth.RoleAdmin), t.Context()
	for detail, read := range map[string]func() (int, error){
		`read {"token":"t1","payloads":["output"]}`:   func() (int, error) { r, err := view.Read(ctx, "outcome"); return len(r.Payloads), err },
		`read {"token":"t1","payloads":["revision"]}`: func() (int, error) { r, err := view.Revision(ctx, "p"); return len(r), err },
		`read {"token":"t1","payloads":["code"]}`: func() (int, error) {
			var out bytes.Buffer
			err := view.WritePayload(ctx, &out, "mine", "code")
			return out.Len(), err
		},
		`export {"token":"t1","format":"opa","filter":"door=rest"}`: func() (int, error) {
			var out bytes.Buffer
			err := view.Export(ctx, &out, "opa", audit.Filter{Door: "rest"}, nil)
			return out.Len(), err
		},
		`replay {"token":"t1","payloads":["input","messages"],"filter":"kind=decision"}`: func() (n int, err error) {
			err = view.InputsWithContent(ctx, audit.Filter{}, client.ContentNone, func(r audit.Record) error {
				if n++; len(r.Payloads) != 2 || r.Payloads[audit.PayloadInput] == nil {
					t.Errorf("a replay got the payloads %v", slices.Collect(maps.Keys(r.Payloads)))
				}
				return nil
			})
			return n, err
		},
	} {
		broken = true
		if n, err := read(); n != 0 || !errors.Is(err, ledger.ErrUnavailable) {
			t.Errorf("%s: unrecorded, got %d, %v", detail, n, err)
		}
		broken = false
		n := must(read())
		last, _, err := log.Ledger.Last(ctx, audit.KindAccess)
		if got := last.Leaf.Action + " " + string(last.Payloads[audit.PayloadDetail]); n == 0 || err != nil || got != detail || last.Leaf.Principal != "me" {
			t.Errorf("got %d, %s, %v; want %s", n, got, err, detail)
		}
	}
}

func TestDecisionsCarryTheirOutcome(t *testing.T) {
	log := fixture(t, ledger.Options{})
	for range 2 { // in the open block, then in a full one
		page := must(as(log, auth.RoleAgent).List(t.Context(), audit.Filter{Kind: audit.KindDecision}))
		if len(page.Records) != 1 || page.Records[0].Outcome != "timeout" || must(as(log, auth.RoleAgent).Read(t.Context(), "mine")).Outcome != "timeout" {
			t.Fatalf("got %+v", page)
		}
		lt.Fill(t, log.Ledger, 300, func(int) []ledger.Entry { return []ledger.Entry{lt.Denial("other", "a")} })
	}
}
