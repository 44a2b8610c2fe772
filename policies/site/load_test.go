package site

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
)

func TestBadRulesAreRefusedWithFileAndLine(t *testing.T) {
	const head = "package sallyport.site.mine\n\n"
	for _, test := range []struct{ rego, want string }{
		{head + `deny contains "x" if input.spec.netwrok == "none"`, "mine.rego:3: rego_type_error: undefined ref: input.spec.netwrok"},
		{head + `deny contains "x" if input.spec.container.privileged == "true"`, "mine.rego:3: rego_type_error: match error"},
		{head + `deny[x] { x := 1 }`, "mine.rego:3: rego_parse_error"},
		{head + `deny contains "x" if { unused := 1; input.version == 1 }`, "mine.rego:3: rego_compile_error: assigned var unused unused"},
		{head + `ask if input.version == 1`, "mine.rego:3: ask must be a set"},
		{head + `deny contains {"mesage": "x"}`, `mine.rego:3: a finding has no member "mesage"`},
		{head + "ask contains {\n\"msg\": input.door,\n\"hnit\": input.action}", `mine.rego:5: a finding has no member "hnit"`},
		{head + `deny contains f if { f := {"Rule": input.door} }`, `mine.rego:3: a finding has no member "Rule"`},
		{head + "deny contains _f(input.door)\n_f(x) := {\"why\": x}", `mine.rego:4: a finding has no member "why"`},
		{head + "deny contains f if some f in _all\n_all contains {1: 2}", "mine.rego:4: a finding has no member 1"},
		{head + `deny contains {"msg": "a", "message": "b"}`, `"msg" is another name for "message"`},
		{head + `deny if input.version == 1`, "mine.rego:3: deny must be a set"},
		{head + `deny["x"] := 1`, "mine.rego:3: deny must be a set"},
		{head + `deny contains "x" if input.door in data.blocked`, "mine.rego:3: data.blocked does not exist"},
		{head + `deny contains "x" if input.door in data.config.site.blocked`, "data.config.site.blocked does not exist"},
		{"package config.site\n\nx := 1", "mine.rego:1: package config.site is built in"},
		{"package sallyport.lib\n\nx := 1", "mine.rego:1: package sallyport.lib is built in"},
		{"package sallyport.site.a.b\n\ndeny contains \"x\"", "mine.rego:1: package sallyport.site.a.b is built in"},
		{"package sallyport\n\nsite.x.deny contains \"x\"", "mine.rego:1: package sallyport is built in"},
		{"package sallyport.site\n\ndeny contains \"x\"", "mine.rego:1: package sallyport.site is built in"},
		{"package sallyport.rules.privileges.privileged\n\n_safe := true", "is built in"},
		{"package config\n\nmodes := {}", "is built in"},
		{"", "mine.rego"},
		{head + "# caf\xe9", "mine.rego: the file is not UTF-8"},
	} {
		_, err := Load(policytest.Folder(t, "mine.rego", test.rego))
		policytest.WantError(t, err, test.want)
	}
}

func TestNoNetworkClockOrRandomness(t *testing.T) {
	calls := []string{
		`http.send({})`, `net.lookup_ip_addr("localhost")`, `time.now_ns()`, `rand.intn("a", 2)`, `uuid.rfc4122("a")`, `opa.runtime()`,
		`io.jwt.decode_verify("", {})`, `json.match_schema({}, {})`, `crypto.x509.parse_and_verify_certificates("")`,
	}
	_, err := Load(policytest.Folder(t, "mine.rego", "package sallyport.site.mine\n\ndeny contains "+strings.Join(calls, "\ndeny contains ")))
	for _, call := range calls {
		name, _, _ := strings.Cut(call, "(")
		policytest.WantError(t, err, "undefined function "+name+": a policy has no network, clock or randomness")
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
		"letter case":  {"no_curl.rego", noCurl, "d.yaml", "Defaults: {Ceilings: {Memory: 64 MiB}, Strict: No}\nModes: {site.no_curl: Warn}"},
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

func TestAConfigMapVolumeLoadsEachFileOnce(t *testing.T) {
	dir := policytest.Folder(t, "..2027_01_15/no_curl.rego", noCurl)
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
		dir := policytest.Folder(t, files...)
		first, err := Fingerprint(dir)
		same, _ := Fingerprint(policytest.Folder(t, append(files, "notes.txt", "x")...))
		if err != nil || seen[first] || first != same {
			t.Errorf("%v: %s, %s, %v", files, first, same, err)
		}
		seen[first] = true
	}
}

func TestScaffoldOverwritesNothing(t *testing.T) {
	dir := policytest.Folder(t, "no_curl_test.yaml", "mine")
	_, err := Scaffold(dir, "no-curl", true)
	policytest.WantError(t, err, "no_curl_test.yaml exists already")
	left, _ := os.ReadDir(dir)
	if kept, _ := os.ReadFile(filepath.Join(dir, "no_curl_test.yaml")); len(left) != 1 || string(kept) != "mine" {
		t.Errorf("the folder now holds %v", left)
	}
	for _, name := range []string{"", "../up", "Upper", "1st", "mine_test", "not"} {
		_, err := Scaffold(dir, name, false)
		policytest.WantError(t, err, "cannot name a rule")
	}
}
