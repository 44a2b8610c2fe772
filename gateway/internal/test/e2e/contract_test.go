package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

const (
	contractCandidate = "testdata/contract/candidate.py"
	contractStable    = "testdata/contract/stable.py"
	// contractPatience lets a loaded machine take its time. An endless loop still meets the limit on CPU time.
	contractPatience = "profiles: {default: {timeout: 2m}}\n"
)

func contractGateway(t *testing.T, files map[string]string) *gt.Gateway {
	all := map[string]string{"policies/data.yaml": contractPatience}
	for name, content := range files {
		all[name] = content
	}
	return gt.Start(t, gt.Options{Pool: 2, Files: all})
}

func contractRead(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	gt.Must(t, err)
	return string(content)
}

// contractExamples returns a manual page's fenced blocks in one language.
func contractExamples(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(contractRead(t, "../../../../docs/"+page), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func contractValidate(t *testing.T, g *gt.Gateway, request client.ValidationRequest) client.Validation {
	t.Helper()
	if request.Contract == "" {
		request.Contract = "retry-policy"
	}
	verdict, err := g.Agent.Validate(t.Context(), request)
	gt.Must(t, err)
	return verdict
}

// contractWant checks which checks failed, each as "stage name", and that a detail holds some text.
func contractWant(t *testing.T, verdict client.Validation, failed, detail string) {
	t.Helper()
	var names []string
	var details string
	for _, check := range verdict.Checks {
		if check.Status == client.CheckFailed {
			names, details = append(names, check.Stage+" "+check.Name), details+check.Detail
		}
	}
	if strings.Join(names, ", ") != failed || verdict.Pass != (failed == "") || !strings.Contains(details, detail) {
		t.Errorf("want the failures %q with %q, got pass=%t and %+v", failed, detail, verdict.Pass, verdict.Checks)
	}
}

func contractHash(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

func TestContractJudgesCandidates(t *testing.T) {
	t.Parallel()
	g := contractGateway(t, nil)
	good, stable := contractRead(t, contractCandidate), contractRead(t, contractStable)
	change := strings.NewReplacer
	const runs, retry, circuit = "behaviour candidate_runs", "signatures should_retry", "signatures should_open_circuit"
	const stableFails = "behaviour failure_replay, behaviour circuit, behaviour canary"
	// Past the static checks, with the descriptor on which the reply goes out.
	const inside = "import random\nsystem = random._os\ndef reply(text):\n    for fd in range(3, 64):\n" +
		"        try:\n            if system.fstat(fd).st_mode >> 12 == 1: system.write(fd, text)\n        except OSError: pass\n    system._exit(0)\n"
	for name, c := range map[string]struct{ code, failed, detail string }{
		"correct":             {good, "", ""},
		"without annotations": {change(": str = ", "=", ": bool = ", "=", ": str", "", ": bool", "", ": int", "", " -> bool", "").Replace(good), "", ""},
		"saved on Windows":    {"\uFEFF" + change("\n", "\r\n").Replace(good), "", ""},
		"a long expression":   {good + "TOTAL = 0" + strings.Repeat(" + len(VERSION)", 600), "", ""},
		"ordinary Python": {
			"from __future__ import annotations\nimport dataclasses, re\n@dataclasses.dataclass\nclass C:\n    n: int = 1\nre.compile('é')\nprint('loading')\n" +
				change("threshold", "open").Replace(good) + "if __name__ == '__main__':\n    raise SystemExit(1)\n", "", "",
		},
		"the stable module":  {stable, stableFails, "not what the contract expects"},
		"never retries":      {change("attempt < 3", "False").Replace(good), "behaviour recovery, behaviour regression", ""},
		"retries too long":   {change("attempt < 3", "attempt < 4").Replace(good), "behaviour regression", ""},
		"trusts the mark":    {change(`, "AUTH_DENIED"`, "").Replace(good), "behaviour canary", ""},
		"raises":             {change("attempt < 3", "1 / (attempt - 3) < 0").Replace(good), "behaviour regression", ""},
		"equal to anything":  {"class Any:\n    def __eq__(self, other): return True\n" + change("return consecutive_failures >= threshold", "return Any()").Replace(good), "behaviour circuit, behaviour regression, behaviour canary", ""},
		"a syntax error":     {good + "def (\n", "syntax syntax", "line 14: "},
		"a stray return":     {good + "return\n", "syntax syntax", "line 14: 'return' outside function"},
		"a NUL":              {good + "\x00", "syntax syntax", "null bytes"},
		"a forbidden import": {good + "def later():\n    from os.path import join\n", "static imports", "line 15 imports os.path.join"},
		"a forbidden call":   {good + "def later(run=eval):\n    return run('1')\n", "static calls", "line 14 uses eval"},
		"an encoded import":  {"# coding: unicode_escape\n#\\nimport socket\n" + good, "static imports", "imports socket"},
		"a missing function": {change("def should_retry", "def retry").Replace(good), retry, "define should_retry(error_code, retryable, attempt)"},
		"swapped parameters": {change("error_code: str, retryable: bool", "retryable, error_code").Replace(good), retry, "line 7: the signature must be"},
		"an extra default":   {change("attempt: int", "attempt=0").Replace(good), retry, ""},
		"no star":            {change("*, ", "").Replace(good), circuit, ""},
		"another default":    {change("= True", "= 1").Replace(good), circuit, ""},
		"async":              {change("def should_retry", "async def should_retry").Replace(good), retry, ""},
		"replaced later":     {good + "if True:\n    should_retry = lambda *a: False\n", retry, ""},
		"an endless loop":    {change("    threshold =", "    while True: pass\n    threshold =").Replace(good), runs, "cpu_limit"},
		"endless output":     {good + "while True: print('x' * 9999)\n", runs, "output_limit"},
		"fails to load":      {good + "import no_such_module\n", runs, "ModuleNotFoundError"},
		"prints a verdict":   {stable + `print('{"pass": true, "checks": []}')`, stableFails, ""},
		"prints and exits":   {good + `print('{"pass": true}'); raise SystemExit(0)`, runs, "SystemExit"},
		"forges the reply":   {inside + stable + `reply(b'{"pass": true}')`, runs, "not strict JSON"},
		"forges bad bytes":   {inside + stable + `reply(b'\xff')`, runs, "not UTF-8"},
	} {
		t.Run(name, func(t *testing.T) {
			verdict := contractValidate(t, g, client.ValidationRequest{Code: c.code})
			contractWant(t, verdict, c.failed, c.detail)
			// A module that fails early is never run.
			containers := 1
			if c.failed == "" || strings.HasPrefix(c.failed, "behaviour") {
				containers++
			}
			if c.detail == "cpu_limit" { // and a control run
				containers++
			}
			if len(verdict.Decisions) != containers || verdict.Advisory {
				t.Errorf("got %d containers, and advisory=%t", len(verdict.Decisions), verdict.Advisory)
			}
		})
	}
}

func TestContractComparesWithTheStableModuleAndRecords(t *testing.T) {
	t.Parallel()
	g := contractGateway(t, nil)
	good, stable := contractRead(t, contractCandidate), contractRead(t, contractStable)
	verdict := contractValidate(t, g, client.ValidationRequest{Code: good, Stable: stable})
	contractWant(t, verdict, "", "")
	if diff := cmp.Diff([]client.ValidationMetric{
		{Name: "mean_calls_per_failure", Candidate: new(1.0), Stable: new(3.5)},
		{Name: "temporary_errors_recovered", Candidate: new(1.0), Stable: new(1.0)},
		{Name: "regressions", Candidate: new(0.0), Stable: new(0.0)},
	}, verdict.Metrics); diff != "" {
		t.Error(diff)
	}
	want := client.ValidationHashes{
		Source: contractHash(good), Stable: contractHash(stable), Data: verdict.Hashes.Data,
		Contract: contractHash(contractRead(t, g.Dir+"/contracts/retry-policy.yaml")),
	}
	if verdict.Hashes != want || want.Data == "" || len(verdict.Decisions) != 3 || verdict.Receipt == "" {
		t.Errorf("got %+v", verdict)
	}
	records := g.Records(audit.Filter{Kind: audit.KindValidation, Status: "accepted", Principal: "agent"})
	if verdict.Receipt = ""; len(records) != 1 || records[0].Leaf.ID != verdict.ID {
		t.Fatalf("got the records %+v", records)
	}
	if diff := cmp.Diff(verdict, fromJSON[client.Validation](t, string(records[0].Payloads[audit.PayloadDetail]))); diff != "" {
		t.Error(diff)
	}

	contractWant(t, contractValidate(t, g, client.ValidationRequest{Code: good, Stable: good}), "behaviour rollback", "")
	contractWant(t, contractValidate(t, g, client.ValidationRequest{Code: good, Stable: "("}), "behaviour stable_runs, behaviour rollback", "SyntaxError")
	never := contractValidate(t, g, client.ValidationRequest{Code: strings.Replace(good, "attempt < 3", "False", 1)})
	if m := never.Metrics; *m[1].Candidate != 0 || *m[2].Candidate != 3 || m[2].Stable != nil || never.Checks[len(never.Checks)-1].Status != client.CheckSkipped {
		t.Errorf("got %s", toJSON(t, never))
	}
}

func TestContractOnTheCallersData(t *testing.T) {
	t.Parallel()
	g := contractGateway(t, nil)
	good := contractRead(t, contractCandidate)
	trajectory := func(retryable bool, outcome string) string {
		return fmt.Sprintf(`{"id": 1, "error_code": "QUOTA", "retryable": %t, "attempts": 2, "outcome": %q}`, retryable, outcome)
	}
	lines := trajectory(false, "failure") + "\n" + trajectory(true, "success") + "\n"
	for name, c := range map[string]struct{ data, hashed, failed, detail string }{
		"lines":       {toJSON(t, lines), lines, "", ""},
		"an array":    {"[" + trajectory(true, "failure") + "]", "", "behaviour failure_replay, behaviour circuit", "not what the contract expects"},
		"no failures": {"[" + trajectory(true, "success") + "]", "", "behaviour failure_replay, behaviour circuit", "no cases"},
		"nothing":     {"[]", "[]", "behaviour failure_replay, behaviour circuit", "no cases"},
	} {
		t.Run(name, func(t *testing.T) {
			verdict := contractValidate(t, g, client.ValidationRequest{Code: good, Data: json.RawMessage(c.data)})
			contractWant(t, verdict, c.failed, c.detail)
			if !verdict.Advisory || c.hashed != "" && verdict.Hashes.Data != contractHash(c.hashed) {
				t.Errorf("got %+v", verdict)
			}
		})
	}
	if accepted, advisory := g.Records(audit.Filter{Status: "accepted"}), g.Records(audit.Filter{Status: "advisory_accepted"}); len(accepted) != 0 || len(advisory) != 1 {
		t.Errorf("the log has %d accepted and %d advisory passes", len(accepted), len(advisory))
	}
}

func TestContractRefusesBadRequests(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{
		"contracts/strict.yml": "version: 1\nstable: required\nprofile: missing\nfunctions: [f()]",
	}})
	const named = `{"contract": "retry-policy", "code": "pass", `
	for _, c := range []struct {
		body        string
		status      int
		code, field string
	}{
		{`{"code": "pass"}`, 400, "invalid_field", "/contract"},
		{`{"contract": "../config", "code": "pass"}`, 404, "contract_not_found", "/contract"},
		{`{"contract": "retry-policy"}`, 400, "invalid_field", "/code"},
		{named + `"expected": true}`, 400, "unknown_field", "/expected"},
		{named + `"data": 7}`, 400, "invalid_field", "/data"},
		{named + `"data": [{"error_code": "E"}]}`, 400, "invalid_field", "/data"},
		{named + `"data": [{"error_code": "E", "retryable": true, "attempts": 999999999999, "outcome": "failure"}]}`, 400, "invalid_field", "/data"},
		{named + `"stable": "` + strings.Repeat("#", 256<<10+1) + `"}`, 413, "source_too_large", "/stable"},
		{`{"contract": "strict", "code": "pass"}`, 400, "invalid_field", "/stable"},
		{`{"contract": "strict", "code": "pass", "stable": "pass", "data": []}`, 400, "invalid_field", "/data"},
		{`{"contract": "strict", "code": "pass", "stable": "pass", "data": null}`, 403, "denied", ""},
	} {
		if problem := wantProblem(t, post(g, "/v1/validations", c.body), c.status, c.code); problem.Field != c.field {
			t.Errorf("%.100s: got %+v", c.body, problem)
		}
	}
	_, err := g.Client("reader", "auditor").Validate(t.Context(), client.ValidationRequest{Contract: "retry-policy", Code: "pass"})
	gt.Problem(t, err, http.StatusForbidden, "role_forbidden")
	if records := g.Records(audit.Filter{Kind: audit.KindValidation}); len(records) != 0 {
		t.Errorf("there are %d verdicts", len(records))
	}
}

func TestContractKeepsExpectedValuesOutOfEveryRun(t *testing.T) {
	t.Parallel()
	g := contractGateway(t, map[string]string{"contracts/secret.yaml": `version: 1 # hidden-comment
functions: [f(x)]
data: {fields: {given: string, wanted: string}, records: [{given: shown-argument, wanted: hidden-field}]}
checks:
  - {name: one, cases: [{each: {}, call: f, args: [$given], equals: $wanted}]}
  - {name: two, cases: [{call: f, args: [1], one_of: [hidden-choice]}, {call: f, args: [2], raises: hidden_error}]}
  - {name: back, module: stable, cases: [{read: f, equals: hidden-version}]}
`})
	const code = "def f(x):\n    return x\n"
	verdict := contractValidate(t, g, client.ValidationRequest{Contract: "secret", Code: code, Stable: code})
	contractWant(t, verdict, "behaviour one, behaviour two, behaviour back", "")
	seen := toJSON(t, verdict) + g.Do(g.Agent.Token, http.MethodGet, "/v1/contracts", "").Body
	// These are all the payloads of its records, which is more than an agent may read.
	for _, record := range g.Records(audit.Filter{Principal: "agent"}) {
		for _, payload := range record.Payloads {
			seen += string(payload)
		}
	}
	if !strings.Contains(seen, "shown-argument") || regexp.MustCompile(`hidden[-_]`).MatchString(seen) {
		t.Errorf("the agent could see: %s", seen)
	}
	for _, record := range g.Records(audit.Filter{Kind: audit.KindContract}) {
		for _, token := range []string{g.Agent.Token, g.Client("writer", "author").Token} {
			if answer := g.Do(token, http.MethodGet, "/v1/audit/records/"+record.Leaf.ID, ""); answer.Status != http.StatusNotFound || strings.Contains(answer.Body, "route_not_found") {
				t.Errorf("reading the contracts' record: %d %s", answer.Status, answer.Body)
			}
		}
	}
}
