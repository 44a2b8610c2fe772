package policies

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

const noCurl = `package sallyport.site.no_curl

deny contains {"rule": "site.no_curl", "message": "curl is not allowed"} if "curl" in input.command.programs
`

func curlRun() *Input {
	in := plainRun()
	in.Command = ParseArgs([]string{"curl"})
	return in
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want an error with %q, got: %v", want, err)
	}
}

func TestBadRulesAreRefusedWithFileAndLine(t *testing.T) {
	const head = "package sallyport.site.mine\n\n"
	for _, test := range []struct{ rego, want string }{
		{head + `deny contains "x" if input.spec.netwrok == "none"`, "mine.rego:3: rego_type_error: undefined ref: input.spec.netwrok"},
		{head + `deny contains "x" if input.spec.container.privileged == "true"`, "mine.rego:3: rego_type_error: match error"},
		{head + `deny[x] { x := 1 }`, "mine.rego:3: rego_parse_error"},
		{head + `deny contains "x" if { unused := 1; input.version == 1 }`, "mine.rego:3: rego_compile_error: assigned var unused unused"},
		{head + `denny contains "x"`, "mine.rego:3: denny would never be evaluated"},
		{head + "deny contains \"x\"\nallow := true", "mine.rego:4: allow would never be evaluated"},
		{head + `deny if input.version == 1`, "mine.rego:3: deny must be a set"},
		{head + `deny["x"] := 1`, "mine.rego:3: deny must be a set"},
		{head + `deny contains "x" if input.door in data.blocked`, "mine.rego:3: data.blocked does not exist"},
		{head + `deny contains "x" if input.door in data.config.site.blocked`, "data.config.site.blocked does not exist"},
		{"package main\n\ndeny contains \"x\"", "mine.rego:1: package main is built in, or would never be evaluated"},
		{"package sallyport.site.a.b\n\ndeny contains \"x\"", "mine.rego:1: package sallyport.site.a.b is built in"},
		{"package sallyport\n\nsite.x.deny contains \"x\"", "mine.rego:1: package sallyport is built in"},
		{"package sallyport.site\n\ndeny contains \"x\"", "mine.rego:1: package sallyport.site is built in"},
		{"package sallyport.rules.privileges.privileged\n\n_safe := true", "is built in"},
		{"package config\n\nmodes := {}", "is built in"},
		{"", "mine.rego"},
		{head + "# caf\xe9", "mine.rego: the file is not UTF-8"},
	} {
		_, err := Load(folder(t, "mine.rego", test.rego))
		wantError(t, err, test.want)
	}
}

func TestNoNetworkClockOrRandomness(t *testing.T) {
	calls := []string{
		`http.send({})`, `net.lookup_ip_addr("localhost")`, `time.now_ns()`, `rand.intn("a", 2)`, `uuid.rfc4122("a")`, `opa.runtime()`,
		`io.jwt.decode_verify("", {})`, `json.match_schema({}, {})`, `crypto.x509.parse_and_verify_certificates("")`,
	}
	_, err := Load(folder(t, "mine.rego", "package sallyport.site.mine\n\ndeny contains "+strings.Join(calls, "\ndeny contains ")))
	for _, call := range calls {
		name, _, _ := strings.Cut(call, "(")
		wantError(t, err, "undefined function "+name+": a policy has no network, clock or randomness")
	}
}

func TestBadDataIsRefusedWithFileAndLine(t *testing.T) {
	exception := func(members string) string {
		return "exceptions:\n- {reason: r, approver: a, " + members + "}"
	}
	for _, test := range []struct{ yaml, want string }{
		{"defaults:\n  celings: {}", `data.yaml:2: unknown setting "celings"; the settings here are burst, ceilings,`},
		{"defaults:\n  rate: 1\n  rate: 2", `data.yaml:3: "rate" is set twice`},
		{"defaults:\n  rate: 1\n  Rate: 2", `data.yaml:3: unknown setting "Rate"`},
		{"defaults: {null: 1}", `data.yaml:1: unknown setting "null"`},
		{"profiles:\n  a:\n    tmpsf: 1m", `data.yaml:3: unknown setting "tmpsf"; the settings here are collect, cpu_time, cpus, idle,`},
		{"defaults: &a {rate: 1}\nbase: {<<: *a}", `data.yaml:1: unknown setting "rate"`},
		{"site: {a: &a null}\ndefaults: {strict: *a}", "defaults.strict has no value"},
		{"site: {a: .nan}", `data.yaml: the data under "site" cannot be written as JSON`},
		{"labels:\n  a = b: {}\n  a=b: {}", `data.yaml:3: "a=b" is set twice`},
		{"principals:\n  a: {}\n  b c:\n    rate: 1", `data.yaml:3: "b c" is not a name`},
		{"base:\n  ttl: 1h\n  idle: soon", `data.yaml:3: "soon" is not a duration`},
		{"base:\n  ttl: 1h\n  idle: soon", `(under "idle")`},
		{"builds: [[]]", "data.yaml:1: expected one value"},
		{"defaults: {ceilings: {cpus: .}}", "too small"},
		{exception("rule: network.none, principal: p, expires: 2027-01-01, imgae: x"), `data.yaml:2: unknown setting "imgae"; the settings here are approver,`},
		{"defaults: [a]", `data.yaml:1: expected lines of "name: value"`},
		{"defaults: {egress: a.example}", "expected a list"},
		{"defaults: {containers: }", "data.yaml:1: defaults.containers has no value"},
		{"", "data.yaml: the file is empty"},
		{"# all gone\n---\n", "data.yaml: the file is empty"},
		{"defaults:", "data.yaml:1: defaults has no value"},
		{"commands:\n  deny:\n", "data.yaml:2: commands.deny has no value"},
		{"principals: {coder: ~}", "principals.coder has no value"},
		{"site:\n  blocked:\n", "data.yaml:2: site.blocked has no value"},
		{"site:\n  blocked:\n  - a\n  -\n", "data.yaml:4: site.blocked has no value"},
		{"site: {a: &a [*a]}", "*a is inside its own anchor"},
		{"defaults: {<<: [1]}", "data.yaml: yaml: map merge requires map"},
		{"defaults: {uploads: none}", "is not one of full, digest"},
		{"defaults: {log_budget: 4}", "is its unit missing?"},
		{"defaults: {containers: '1,000'}", "is not a count"},
		{"defaults: {rate: 0}", "is not a rate"},
		{"defaults: {rate: NaN}", "is not a rate"},
		{"defaults: {strict: maybe}", "neither true nor false"},
		{"defaults: {isolation: kata}", "is not one of container, gvisor, microvm"},
		{"defaults: {ceilings: {memory: 64}}", "is its unit missing?"},
		{"defaults: {ceilings: {memory: 9000t}}", "too large"},
		{"defaults: {ceilings: {timeout: 8}}", "is not a duration"},
		{"defaults: {ceilings: {cpus: 500m}}", "is not a number of CPUs"},
		{"defaults: {mounts: [data]}", "not an exact, absolute path"},
		{"defaults: {egress: ['*']}", "is not a host and port"},
		{"defaults: {egress: ['*example.org']}", "is not a host and port"},
		{"defaults: {egress: ['https://example.org']}", "is not a host and port"},
		{"defaults: {private_addresses: [10.0.0.0/33]}", "not an address or a range"},
		{"principals: {coder: {profiles: [hueg]}}", `the profile "hueg", which does not exist`},
		{"labels: {team: {}}", "is not a label"},
		{"commands: {deny: [/usr/bin/curl]}", `such as "curl"`},
		{"modes: {network.non: warn}", `there is no rule "network.non"`},
		{"modes: {site.no_crul: warn}", `there is no rule "site.no_crul"`},
		{"modes: {network.none: audit}", "is not one of enforce, warn, off"},
		{"modes: {Privileges.Privileged: warn}", "can never be relaxed"},
		{exception("rule: image.verified, principal: p, expires: 2027-01-01"), "data.yaml:2: the rule image.verified can never be relaxed"},
		{exception("rule: network.none, expires: 2027-01-01"), "data.yaml:2: the exception is unscoped"},
		{exception("rule: network.none, principal: '*', expires: 2027-01-01"), "no space or wildcard"},
		{exception("rule: network.none, principal: '', expires: 2027-01-01"), "expected one value"},
		{exception("rule: network.none, image: 'r.example/py:3', expires: 2027-01-01"), "a tag cannot be used"},
		{exception("rule: network.none, principal: p"), `has no "expires"`},
		{exception("rule: network.none, principal: p, expires: 9999-12-31"), "no exception may be endless"},
		{exception("rule: network.none, principal: p, expires: 01/02/2027"), "is not a time"},
		{"defaults: {rate: 1}\n---\ndefaults: {rate: 2}", "defaults.rate has another value"},
		{"defaults:\n\trate: 1", "data.yaml: yaml: line 2"},
	} {
		_, err := Load(folder(t, "data.yaml", test.yaml, "no_curl.rego", noCurl))
		wantError(t, err, test.want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const data = "defaults:\n  ceilings:\n    memory: 64m\n  strict: false\nmodes:\n  site.no_curl: warn\n"
	want := load(t, "no_curl.rego", noCurl, "data.yaml", data).Digest()
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	wide := func(text string) string {
		var bytes []byte
		for _, unit := range utf16.Encode([]rune(windows(text))) {
			bytes = binary.LittleEndian.AppendUint16(bytes, unit)
		}
		return string(bytes)
	}
	for name, files := range map[string][]string{
		"BOM and CRLF": {"no_curl.rego", windows(noCurl), "data.yml", windows(data)},
		"UTF-16":       {"no_curl.REGO", wide(noCurl), "DATA.YAML", wide(data)},
		"64MB":         {"no_curl.rego", noCurl, "a/b.yaml", "\n\n---\n" + strings.Replace(data, "64m", "64MB", 1)},
		"letter case":  {"no_curl.rego", noCurl, "d.yaml", "defaults: {ceilings: {memory: 64 MiB}, strict: No}\nmodes: {site.no_curl: Warn}"},
		"JSON":         {"no_curl.rego", noCurl, "d.json", "{\n\t\"defaults\": {\"ceilings\": {\"memory\": 67108864}},\n\t\"modes\": {\"site.no_curl\": \"warn\"}\n}"},
		"clutter": {
			"no_curl.rego", noCurl, "data.yaml", data, "empty.yaml", "{} # nothing yet\n", "sections.yaml", "exceptions: []\nprincipals: {}\n",
			"README.md", "x", ".no_curl.rego.swp", "x", ".git/x.json", "x", "no_curl.rego~", "x", "no_curl_test.yaml", "x", "no_curl_test.rego", "x",
		},
	} {
		if got := load(t, files...).Digest(); got != want {
			t.Errorf("%s gives another revision", name)
		}
	}
}

func TestDataFilesCombine(t *testing.T) {
	const exception = "exceptions: [{rule: network.none, reason: r, approver: a, expires: 2027-02-01, principal: "
	revision := load(t, "a.yaml", exception+"other}]\nprofiles: {tiny: {memory: 16m}}", "b.yaml", exception+"coder}]\nprofiles: {tiny: {pids: 3}}")
	in := plainRun()
	in.Request.Profile, in.Request.Container.Network = "tiny", new("bridge")
	verdict := decide(t, revision, in)
	if limits := in.Spec.Container.Limits; !verdict.Allow || limits.MemoryBytes != 16*mib || limits.PIDs != 3 || limits.Millicores != 500 {
		t.Errorf("got %+v with %+v", verdict, limits)
	}
}

func TestFoldersAndLinks(t *testing.T) {
	if _, err := Load(filepath.Join(t.TempDir(), "gone")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing folder gives %v", err)
	}
	_, err := Load(folder(t, "big.yaml", strings.Repeat("#", maxPolicyBytes+1)))
	wantError(t, err, "past its limit of 8 MiB")

	linked := func(target func(dir string) string) (*Revision, error) {
		dir := folder(t)
		if err := os.Symlink(target(dir), filepath.Join(dir, "shared")); err != nil {
			t.Fatal(err)
		}
		return Load(dir)
	}
	revision, err := linked(func(string) string { return folder(t, "no_curl.rego", noCurl) })
	if err != nil || decide(t, revision, curlRun()).Allow {
		t.Errorf("a linked rule was skipped: %v", err)
	}
	_, err = linked(func(dir string) string { return dir })
	wantError(t, err, "is a symbolic link looping?")
	if _, err = linked(func(string) string { return "gone" }); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a dangling link gives %v", err)
	}
}

func TestAConfigMapVolumeLoadsEachFileOnce(t *testing.T) {
	dir := folder(t, "..2027_01_15/no_curl.rego", noCurl)
	if err := errors.Join(os.Symlink("..2027_01_15", filepath.Join(dir, "..data")), os.Symlink("..data/no_curl.rego", filepath.Join(dir, "no_curl.rego"))); err != nil {
		t.Fatal(err)
	}
	if revision, err := Load(dir); err != nil || revision.Digest() != load(t, "no_curl.rego", noCurl).Digest() {
		t.Errorf("it is not the same as a plain folder: %v", err)
	}
}

func TestFingerprintFollowsContent(t *testing.T) {
	seen := map[string]bool{}
	for _, files := range [][]string{{}, {"a.rego", "1"}, {"a.rego", "2"}, {"b.rego", "1"}, {"a.rego", "1", "sub/b.yml", ""}} {
		dir := folder(t, files...)
		first, err := Fingerprint(dir)
		same, _ := Fingerprint(folder(t, append(files, "notes.txt", "x")...))
		if err != nil || seen[first] || first != same {
			t.Errorf("%v: %s, %s, %v", files, first, same, err)
		}
		seen[first] = true
	}
}

func TestARestoredRevisionKeepsItsOwnBuiltInRules(t *testing.T) {
	revision := load(t, "no_curl.rego", noCurl)
	restored, err := Restore(revision.Bytes())
	if err != nil || restored.Digest() != revision.Digest() {
		t.Fatalf("the digest changed: %v", err)
	}
	files, err := Sources(revision.Bytes())
	if err != nil || files["site/no_curl.rego"] != noCurl {
		t.Fatalf("the site's rule is not among the sources: %v", err)
	}
	delete(files, "sallyport/rules/network/none/none.rego")
	older, err := Restore(mustJSON(t, stored{Version: storedVersion, Files: files}))
	if err != nil {
		t.Fatal(err)
	}
	in := curlRun()
	in.Request.Container.Network = new("bridge")
	if got := RuleIDs(decide(t, older, in).Violations); !cmp.Equal(got, []string{"site.no_curl"}) {
		t.Errorf("denied by %v", got)
	}
	_, err = Restore([]byte(`{"version": 2}`))
	wantError(t, err, "has format 2")
	_, err = Restore(revision.Bytes()[:100])
	wantError(t, err, "is damaged")
}

func FuzzSettings(f *testing.F) {
	f.Add(variedSite()[1])
	f.Add("labels: {a=1: &a {rate: 1}, b=1: {<<: [*a, {burst: 2}], strict: true}}")
	f.Add("profiles: {a: &a {memory: 1g}, b: *a}\nbuilds: [make, [go, vet]]\ndoors: {mcp: {profile: a}}\nsite: {when: 2027-01-01, 1: {2: 3}}")
	builtin, err := builtinFiles(ruleFile)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if data, err := (site{"data.yaml": text}).settings(builtin); err == nil && !json.Valid([]byte(data)) {
			t.Errorf("not JSON: %s", data)
		}
	})
}
