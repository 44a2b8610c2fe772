package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
)

func TestACaseCanGiveAnyActionAndItsCircumstances(t *testing.T) {
	// Each case comes with what the input must then be. The rule reports the case whose condition holds.
	table := [][2]string{
		{`action: exec, sandbox: {profile: standard, env: {A: b}}, request: {command: [make]}`,
			`input.profile == "standard"; "A" in input.spec.program.env; input.command.programs == ["make"]; input.sandbox`},
		{`action: start, request: {command: [serve]}`, `input.action == "start"; input.request.main; input.door == "docker"`},
		{`action: put, transfer: {path: a.txt, size: 2KiB}`,
			`input.transfer.size_bytes == 2048; [[e.path, e.type, e.mode] | some e in input.transfer.entries] == [["/workspace/a.txt", "file", 420]]`},
		{`action: get, transfer: {path: /tmp/d, entries: [{type: folder}, {path: x, size: 3, mode: 755}, {path: l, link: x}]}`,
			`input.transfer.size_bytes == 3; [[e.path, e.type] | some e in input.transfer.entries] == [["/tmp/d", "folder"], ["/tmp/d/x", "file"], ["/tmp/d/l", "link"]]; input.transfer.entries[1].mode == 493`},
		{`action: put, transfer: {operation: move, path: a, to: b, size: 3}`,
			`input.transfer.size_bytes == 0; [e.path | some e in input.transfer.entries] == ["/workspace/a", "/workspace/b"]`},
		{`action: get, transfer: {operation: processes}`, `input.transfer.path == "/proc"; input.transfer.entries == []`},
		{`action: connect, destination: {host: PKG.example.org, server_name: pkg.example.org}`,
			`c := input.connection; [c.host, c.port, c.address, c.server_name] == ["pkg.example.org", 443, "203.0.113.1", "pkg.example.org"]; input.door == "internal"`},
		{`action: forward, port: 8000, labels: {workspace: "true"}, request: {ports: [8000], profile: default}`, `input.forward.port == 8000`},
		{`action: snapshot, labels: {workspace: "true"}`, `input.action == "snapshot"; input.profile == "workspace"`},
		{`action: pull, request: {image: registry.example/a:1}`, `input.action == "pull"; input.image.repository == "registry.example/a"`},
		{`action: renew, door: e2b, request: {ttl: 1h}`, `input.action == "renew"; input.spec.program.limits.ttl_ms == 3600000; input.profile == "standard"`},
		{`action: get, transfer: {operation: watch, path: d, entries: [{path: x}]}`, `input.transfer.operation == "watch"; input.transfer.entries[0].path == "/workspace/d/x"`},
		{`action: warm, request: {profile: standard}`, `input.principal.name == "system:pool"; input.door == "internal"; input.profile == "standard"`},
		{`action: create, usage: {containers: 3, memory_bytes: 7}`, `input.usage.containers == 3; input.usage.memory_bytes == 7`},
		{`request: {command: [ls]}, attestations: [{type: t, signer: {issuer: i, subject: s}, predicate: {metadata: {scanFinishedOn: "2027-01-01T01:00:00+01:00"}}}]`,
			`some a in input.image.attestations; a.time == "2027-01-01T00:00:00Z"; a.signer.subject == "s"; a.predicate.metadata; a.predicate_bytes > 0`},
	}
	rules, cases := "package sallyport.site.seen\n", ""
	for i, test := range table {
		rules += fmt.Sprintf("ask contains {\"rule\": \"site.%d\"} if { %s }\n", i, test[1])
		cases += fmt.Sprintf("- {name: case %d, %s, expect: {allow: false, rules: [], asks: [site.%[1]d]}}\n", i, test[0])
	}
	cases += `
- {name: unnamed port, action: forward, port: 22, labels: {workspace: "true"}, expect: {rules: [ports.admitted]}}
- {name: unnamed host, action: connect, sandbox: {egress: ["pkg.example.org:443"]}, destination: {host: b.example}, expect: {rules: [egress.admitted_host]}}
- {name: private, action: connect, destination: {host: pkg.example.org, address: 10.0.0.1}, expect: {rules: [egress.public_address]}}
- {name: too large, action: put, transfer: {path: a, size: 1GiB}, expect: {rules: [limits.transfer]}}
- {name: room, labels: {team: a}, usage: {budgets: [{label: team=a, runs: 9}]}, request: {command: [ls]}, expect: {allow: true}}
- {name: spent, labels: {team: a}, usage: {budgets: [{label: team=a, runs: 10}]}, action: exec, request: {command: [ls]}, expect: {rules: [budget.runs]}}
- {name: own, principal: b, labels: {team: a}, usage: {budgets: [{cpu_time_ms: 60000}]}, request: {command: [ls]}, expect: {rules: [budget.cpu_time]}}
- {name: unread, request: {command: [ls]}, attestations: [{type: t, unread: true}], expect: {rules: [site.seen]}}
`
	local, dir := policySite(t, map[string]string{
		"seen.rego": rules, "seen_test.yaml": cases, "data.yaml": `
defaults: {egress: [pkg.example.org]}
accept_unenforced: [disk, user_namespace]
labels: {team=a: {budget: {runs: 10, per: 24h}}}
principals: {b: {budget: {cpu_time: 1m, per: 1h}}}
`,
	})
	tests, err := local.TestPolicy(t.Context(), dir, time.Now())
	policyMust(t, err)
	for _, result := range tests.Results {
		if !result.Passed {
			t.Errorf("%s: %s", result.Name, result.Detail)
		}
	}
	if want := strings.Count(cases, "- {name"); len(tests.Results) != want {
		t.Errorf("%d of %d cases ran", len(tests.Results), want)
	}
}

func TestACaseThatCouldNotHappenFails(t *testing.T) {
	table := [][2]string{
		{`action: exec, sandbox: {profile: build}, request: {command: [ls]}`, "there is no sandbox for the exec, since its request is denied by [site.a]"},
		{`action: exec, sandbox: {command: [ls]}, request: {command: [ls]}`, "a new sandbox has no program"},
		{`action: exec, request: {command: [ls], image: a}`, "this is fixed when the sandbox is created"},
		{`action: pull, request: {image: a, command: [ls]}`, "a pull has an image, and nothing else"},
		{`action: warm, request: {command: [ls]}`, "the pool asks for an image"},
		{`action: get, transfer: {operation: delete, path: a}`, "delete is no operation of a get"},
		{`action: put, transfer: {size: 1}`, `a transfer has a "path"`},
		{`action: put, transfer: {path: a, entries: [{path: ../b}]}`, "lies outside the transfer's path"},
		{`action: connect, destination: {host: a.example, address: far}`, "the destination's address"},
		{`usage: {budgets: [{runs: 1}]}, request: {command: [ls]}`, "none such applies to this principal"},
		{`door: mcp, request: {command: [ls]}`, `has the unknown members ["mcp"]`},
	}
	cases := ""
	for _, test := range table {
		cases += "- {name: a, " + test[0] + ", expect: {allow: false}}\n"
	}
	local, dir := policySite(t, map[string]string{"a_test.yaml": cases, "a.rego": `package sallyport.site.a

deny contains "no" if { input.action == "create"; input.profile == "build" }
deny contains {input.door: 1} if input.door == "mcp"
`})
	tests, err := local.TestPolicy(t.Context(), dir, time.Now())
	policyMust(t, err)
	for i, test := range table {
		if got := tests.Results[i]; got.Passed || !strings.Contains(got.Detail, test[1]) {
			t.Errorf("%s: got %+v", test[0], got)
		}
	}
}

func TestCheckWarnsOfAPolicyThatStopsThePoolOrTheDoctor(t *testing.T) {
	const rule = "package sallyport.site.a\n\n"
	for name, test := range map[string]struct {
		file, text string
		want       []string
	}{
		"agents only": {"a.rego", rule + `deny contains "no" if not startswith(input.principal.name, "system:")`, nil},
		"everyone": {"a.rego", rule + `deny contains "no team" if not input.principal.labels.team`, []string{
			"the warm pool (pool in config.yaml) would stay empty: policy denies the warm by system:pool (site.a: no team)",
			"the warm pool (pools[0] in", `"sallyport doctor" would fail: policy denies the run by system:doctor (site.a: no team)`,
		}},
		"one entry":     {"a.rego", rule + `ask contains "big" if input.profile == "standard"`, []string{"the warm pool (pools[0] in config.yaml) would stay empty: policy asks"}},
		"one probe":     {"a.rego", rule + `deny contains "short" if input.spec.program.limits.timeout_ms < 1000`, []string{`"sallyport doctor" would fail`}},
		"its workspace": {"a.rego", rule + `deny contains "no" if input.action == "exec"`, []string{`"sallyport doctor" would not test workspaces: policy denies the exec`}},
		"by data":       {"a.yaml", "defaults: {profiles: [default]}", []string{"the warm pool (pools[0] in"}},
	} {
		local, dir := policySite(t, map[string]string{test.file: test.text, "data.yaml": "accept_unenforced: [disk, user_namespace]"})
		local.Config.Pools = []config.Pool{{Size: 1, Profile: "standard"}}
		if check, err := local.CheckPolicy(t.Context(), dir, time.Now()); err != nil || !slices.EqualFunc(check.Warnings, test.want, strings.HasPrefix) {
			t.Errorf("%s: got %q, %v", name, check.Warnings, err)
		}
	}
}

func TestTheVulnerabilityExamplePassesItsTests(t *testing.T) {
	const dir = "../../../docs/examples/vulnerabilities"
	local, _ := policySite(t, nil)
	if tests, err := local.TestPolicy(t.Context(), dir, time.Now()); err != nil || len(tests.Results) != 9 || tests.Failed > 0 || tests.Coverage.Percent != 100 {
		t.Errorf("got %+v, %v", tests, err)
	}
	if check, err := local.CheckPolicy(t.Context(), dir, time.Now()); err != nil || len(check.Warnings) > 0 {
		t.Errorf("got %+v, %v", check, err)
	}
}
