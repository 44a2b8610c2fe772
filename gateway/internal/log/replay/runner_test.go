package replay_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// TestMain lets the test program stand in for "sallyport replay-worker".
func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != "replay-worker" {
		m.Run()
	} else if err := replay.RunWorker(context.Background(), os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func testReplayRunner() replay.Runner {
	return replay.NewRunner(func(ctx context.Context) *exec.Cmd { return exec.CommandContext(ctx, os.Args[0], "replay-worker") })
}

func (l replayLog) replayAsAuthor(t testing.TB, runner replay.Runner, rules string) (client.ReplayReport, error) {
	log := access.Log{Ledger: l.log, Limits: access.NewLimits(), Replayer: runner}
	candidate := &client.Candidate{Files: map[string]string{"probe.rego": "package sallyport.site.probe\n\n" + rules}}
	return log.As(auth.Principal{Name: "writer", Role: auth.RoleAuthor}, "rest").Replay(t.Context(), audit.Filter{}, candidate)
}

func TestReplayInGatewayReportsNothingOfAnInput(t *testing.T) {
	t.Parallel()
	const marker = "MARK_7c1e"
	l, ids := newReplayLog(t), map[string]string{}
	for _, name := range []string{"computes", "fails", "spells"} {
		entry := l.entry(t, l.input(t, name, `{"command": ["echo", "`+marker+`"]}`))
		ledgertest.Append(t, l.log, entry)
		ids[name] = entry.Leaf.ID
	}
	rules := `
secret := input.spec.program.args[1]

deny contains {"message": secret, "hint": secret, "field": secret} if input.principal.name == "computes"

deny contains object.union({}, {key: secret}) if {
	input.principal.name == "computes"
	key := lower("RULE")
}

deny contains "x" if {
	input.principal.name == "fails"
	regex.match(concat("", ["(", secret]), "")
}
`
	for _, id := range []string{"a", "b", "c", "d"} {
		rules += fmt.Sprintf("\ndeny contains {\"rule\": \"site.%s\"} if input.principal.name == \"spells\"\n", id)
	}
	got, err := l.replayAsAuthor(t, testReplayRunner(), rules)
	must(t, err)
	var rows []string
	for _, d := range got.Differences {
		if rows = append(rows, d.Principal+" "+d.Rule); d.Change != "newly_denied" || !cmp.Equal(d.Examples, []string{ids[d.Principal]}) {
			t.Errorf("got %+v", d)
		}
	}
	want := []string{"computes (computed)", "fails policy.error", "spells site.a", "spells site.b", "spells site.c", "computes site.probe"}
	if diff := cmp.Diff(want, rows); diff != "" || strings.Contains(fmt.Sprint(got), marker) || !strings.Contains(got.Failure, ids["fails"]) {
		t.Errorf("got %+v\n%s", got, diff)
	}
	record, _, err := l.log.Last(t.Context(), audit.KindAccess)
	must(t, err)
	var detail client.ReplayRequest
	must(t, json.Unmarshal(record.Payloads[audit.PayloadDetail], &detail))
	if leaf := record.Leaf; leaf.Principal != "writer" || leaf.Action != audit.ActionReplay || leaf.Policy == "" || leaf.Policy != got.Candidate ||
		!strings.HasSuffix(detail.Candidate.Files["probe.rego"], rules) {
		t.Errorf("the record is %+v, with %+v", leaf, detail)
	}
}

func TestReplayInGatewayIsBounded(t *testing.T) {
	t.Parallel()
	l := newReplayLog(t)
	for range 2 {
		ledgertest.Append(t, l.log, l.entry(t, l.input(t, "a", `{"command": ["ls"]}`)))
	}
	const harmless = `deny contains "x" if input.door == "mcp"`
	for name, test := range map[string]struct {
		limit       func(*replay.Runner)
		rules, want string
	}{
		"decisions":    {func(r *replay.Runner) { r.Decisions = 1 }, harmless, "replay_limit: more than 1 decisions match"},
		"compile time": {func(r *replay.Runner) { r.CompileTime = time.Millisecond }, harmless, "replay_limit: the candidate took longer than 1ms to compile"},
		"run time":     {func(r *replay.Runner) { r.RunTime = 20 * time.Millisecond }, harmless, "replay_limit: the replay took longer than 20ms"},
		"a bad rule":   {func(*replay.Runner) {}, `deny contains "x" if input.netwrok`, "invalid_policy: probe.rego:3:"},
		"no worker":    {func(r *replay.Runner) { r.Worker = nil }, harmless, "replay_unavailable: "},
		"memory": {func(*replay.Runner) {}, `deny contains "x" if {
			piece := sprintf("%1000000s", [input.door])
			count(concat("", [piece | some _ in numbers.range(1, 700)])) == 0
		}`, "replay_limit: the replay needed more than 512 MiB"},
	} {
		runner := testReplayRunner()
		test.limit(&runner)
		_, err := l.replayAsAuthor(t, runner, test.rules)
		if p := problem.From(err); err == nil || !strings.HasPrefix(p.Code+": "+p.Detail, test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestAnAuthorsCandidateMayHaveHelpersAndData(t *testing.T) {
	t.Parallel()
	l := newReplayLog(t)
	for _, name := range []string{"listed", "other"} {
		ledgertest.Append(t, l.log, l.entry(t, l.input(t, name, `{"command": ["ls"]}`)))
	}
	log := access.Log{Ledger: l.log, Limits: access.NewLimits(), Replayer: testReplayRunner()}
	got, err := log.As(auth.Principal{Name: "writer", Role: auth.RoleAuthor}, "rest").Replay(t.Context(), audit.Filter{}, &client.Candidate{Files: map[string]string{
		"lib/data.json": `{"blocked": ["listed"]}`,
		"util.rego":     "package util\n\nblocked if input.principal.name in data.lib.blocked\n",
		"probe.rego":    "package sallyport.site.probe\n\ndeny contains {\"msg\": \"no\"} if data.util.blocked\n",
	}})
	if err != nil || len(got.Differences) != 1 || got.Differences[0].Principal != "listed" || got.Differences[0].Rule != "site.probe" {
		t.Errorf("got %+v, %v", got, err)
	}
}
