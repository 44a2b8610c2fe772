package contracts

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t testing.TB, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func parse(t testing.TB, text string) *contract {
	t.Helper()
	set, err := Files{"c.yaml": []byte(text)}.Parse()
	must(t, err)
	return set.byName["c"]
}

func callsFor(t testing.TB, c *contract) []string {
	t.Helper()
	p, err := c.plan(c.data.records)
	must(t, err)
	return c.callsOf(p, false)
}

const (
	head     = "version: 1\nfunctions: [f(x)]\n"
	withData = head + "data: {fields: {n: integer, s: [a, b]}}\n"
)

// oneCase is a contract whose one case is on line 7.
func oneCase(text string) string {
	return withData + "checks:\n- name: k\n  cases:\n  - {" + text + "}\n"
}

func TestABrokenContractIsNamedWithItsLine(t *testing.T) {
	bomb := head + "description: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 10 {
		bomb += fmt.Sprintf("k%d: &a%d [%s]\n", i, i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	for _, c := range []struct{ text, want string }{
		{"", `1: the file is empty`},
		{"- a", `1: expected lines of "name: value" here`},
		{head + "checks: [\n", `3: did not find expected node content`},
		{"functions: [f()]", `1: a contract needs "version: 1"`},
		{"later: x\nversion: 2", `2: version "2" is not one that this gateway reads`},
		{"version: 1", `1: the contract asks nothing of a candidate`},
		{head + "---\n" + head, `4: a second document`},
		{head + "forbid_calls: [eval]", `3: unknown key "forbid_calls"; the keys here are allowed_imports, checks, `},
		{head + "functions: [g()]", `3: "functions" is set twice`},
		{head + "Functions: [g()]", `3: "Functions" is set twice`},
		{head + "description: [a]", `3: expected text here`},
		{head + "stable:", `3: "" is not one of optional, required`},
		{head + "forbidden_calls:\n- eval\n-", `5: "" is not a name such as eval`},
		{head + "checks:\n-", `4: this needs a name`},
		{head + "checks:\n- !!null [a]", `4: expected lines of "name: value" here`},
		{head + "<<: {stable: required}", `3: a key must be a plain name`},
		{head + strings.Repeat("stable: required\n", 50_000), `4: "stable" is set twice`},
		{head + "forbidden_calls: eval", `3: expected a list here`},
		{head + "forbidden_calls: [eval()]", `3: "eval()" is not a name such as eval`},
		{head + "stable: always", `3: "always" is not one of optional, required`},
		{head + "description: &a [*a]", `3: *a is inside its own anchor`},
		{head + "description: " + strings.Repeat("[", 33) + strings.Repeat("]", 33), `3: this nests deeper than 32 levels`},
		{head + "description: " + strings.Repeat("[", 32) + strings.Repeat("]", 32), `3: expected text here`},
		{bomb, `8: aliases add more than 4 MiB`},
		{"version: 1\nfunctions: [f(a, b)]", `2: "f(a" is not a signature`},
		{"version: 1\nfunctions:\n- f(a: int)", `3: expected text here; put it in quotes`},
		{"version: 1\nfunctions:\n- f()\n- f(a)", `4: f is listed twice`},
		{"version: 1\nfunctions:\n- f(a=g())", `3: f: the default "g()" is not None`},
		{"version: 1\nfunctions:\n- f(**k, a)", `3: f: "a" cannot stand there`},
		{head + "data: {records: []}", `3: data needs fields`},
		{head + "data: {fields: {n: int}}", `3: "int" is not one of string, boolean`},
		{head + "data: {fields: {n: {min: 1}}}", `3: min and max need the type integer or number`},
		{head + "data:\n  fields: {n: integer}\n  records:\n  - {n: 1}\n  - {n: x}", `7: n is "x", and must be a whole number`},
		{head + "data:\n  fields: {n: integer}\n  file: ../keys/log.key", `5: "../keys/log.key" is not a .json`},
		{head + "checks:\n- name: k", `4: the check "k" has no cases`},
		{head + "checks:\n- cases: []", `4: this needs a name`},
		{head + "checks:\n- name: candidate_runs", `4: the name "candidate_runs" is taken`},
		{head + "metrics:\n- {name: m, measure: count_failed, checks: [k]}", `4: there is no check named "k"`},
		{head + "metrics:\n- {name: m}", `4: the metric "m" needs a measure`},
		{oneCase("call: f"), `7: a case needs exactly one of equals`},
		{oneCase("call: f, equals: 1, raises: E"), `7: a case needs exactly one of equals`},
		{oneCase("call: f, equal: 1"), `7: unknown key "equal"`},
		{oneCase("call: f, equals: "), `7: equals has no value`},
		{oneCase("call: g, equals: 1"), `7: "g" is not the name of one of the contract's functions`},
		{oneCase("call: f, read: X, equals: 1"), `7: a case needs either call`},
		{oneCase("call: f, args: 1, equals: 1"), `7: expected a list here`},
		{oneCase("call: f, args: [$n], equals: 1"), `7: $n is not set by this case's each or for`},
		{oneCase("call: f, equals: .nan"), `7: ".nan" is not a value that JSON has`},
		{oneCase("call: f, between: [2, 1]"), `7: expected the lowest and the highest number`},
		{oneCase("call: f, between: [a, b]"), `7: expected the lowest and the highest number`},
		{oneCase("call: f, one_of: []"), `7: expected a list here`},
		{oneCase("each: {m: 1}, call: f, equals: 1"), `7: "m" is not one of the data's fields`},
		{oneCase("each: {s: c}, call: f, equals: 1"), `7: s is "c", and must be one of a, b`},
		{oneCase("each: {}, for: {n: [1]}, call: f, equals: 1"), `7: n is a field of the data`},
		{oneCase("each: {}, for: {i: {from: 0, to: $s}}, call: f, equals: 1"), `7: $s is not an integer field`},
		{oneCase("for: {i: []}, call: f, equals: 1"), `7: expected a list of values, or a range`},
		{oneCase("for: {i: {from: 1, to: 0}}, call: f, equals: 1"), `7: from is above to`},
		{oneCase("for: {i: {from: 0, to: 999999999}}, call: f, args: [$i], equals: 1"), `1: the cases come to more than 250000 calls`},
	} {
		_, err := Files{"c.yaml": []byte(c.text)}.Parse()
		if err == nil || !strings.HasPrefix(err.Error(), "c.yaml:"+c.want) {
			t.Errorf("got %v\nwant c.yaml:%s\nfor %s", err, c.want, c.text)
		}
	}
}

func TestContractsAsPeopleSaveThem(t *testing.T) {
	want := callsFor(t, parse(t, Example))
	for _, text := range []string{
		"\uFEFF" + Example, strings.ReplaceAll(Example, "\n", "\r\n"), "---\n" + Example + "\n---\n\n",
		strings.NewReplacer("version: 1", `Version: "1"`, "true", "True", "checks:", "CHECKS:", "call:", "Call:", "from:", "From:").Replace(Example), utf16LE(Example),
	} {
		set, err := Files{"Retry-Policy.YML": []byte(text)}.Parse()
		must(t, err)
		same(t, want, callsFor(t, set.byName["retry-policy"]))
	}
}

func TestNamesKeepTheirLetterCase(t *testing.T) {
	c := parse(t, head+`
Data: {Fields: {Min: {Type: Integer, Min: 1}}, Records: [{Min: 2}]}
Checks: [{Name: K, Cases: [{Each: {Min: 2}, For: {To: {From: 1, To: 1}}, Call: f, Kwargs: {Call: $Min, call: $To}, Equals: 1}]}]`)
	same(t, []string{`{"name":"f","kwargs":{"Call":2,"call":1}}`}, callsFor(t, c))
}

func TestAllowedImportsWithNoValueAllowsNothing(t *testing.T) {
	same(t, true, parse(t, head+"allowed_imports:").forbidsImport("os"))
	same(t, false, parse(t, head).forbidsImport("os"))
}

// Verdicts in existing logs hold these hashes.
func TestTheHashesOfAContractAreStable(t *testing.T) {
	text := "\uFEFF" + head + "data: {fields: {n: number, s: any}, records: [{s: [a, ~], n: 1.50}]}\r\n"
	c := parse(t, text)
	same(t, hash([]byte(text)), c.hash)
	same(t, hash([]byte(`[{"n":1.50,"s":["a",null]}]`)), c.data.hash)
}

func TestCasesAreExpanded(t *testing.T) {
	set, err := Files{"d.jsonl": []byte("{\"n\": 2, \"s\": \"a\"}\n{\"n\": 0, \"s\": \"a\"}\n{\"n\": 9, \"s\": \"b\"}"), "c.yaml": []byte(head + `
data: {fields: {n: integer, s: [a, b]}, file: d.jsonl}
checks:
- name: k
  cases:
  - {each: {s: a}, for: {i: {from: 1, to: $n}, j: [x, null]}, call: f, args: [$i], kwargs: {k: [$j, $s]}, equals: hidden}
  - &twice {call: f, args: [$$1, 2027-01-15, 0x10, 123456789012345678901234567890, "1"], equals: hidden}
  - *twice
  - {read: X, equals: null}
- {name: r, module: stable, cases: [{read: VERSION, equals: hidden}]}
`)}.Parse()
	must(t, err)
	same(t, []string{
		`{"name":"X","read":true}`,
		`{"name":"f","args":["$1","2027-01-15",16,123456789012345678901234567890,"1"]}`,
		`{"name":"f","args":[1],"kwargs":{"k":["x","a"]}}`, `{"name":"f","args":[1],"kwargs":{"k":[null,"a"]}}`,
		`{"name":"f","args":[2],"kwargs":{"k":["x","a"]}}`, `{"name":"f","args":[2],"kwargs":{"k":[null,"a"]}}`,
	}, callsFor(t, set.byName["c"]))
}

func TestAFolderIsRead(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) { must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	for _, name := range []string{"a.yaml", "A.yml", ".hidden.yaml", "a.yaml~", "README.md"} {
		write(name, head)
	}
	files, err := Read(dir)
	must(t, err)
	same(t, Files{"a.yaml": []byte(head), "A.yml": []byte(head)}, files)
	_, err = files.Parse()
	same(t, "a.yaml: another file holds the contract a; keep one", fmt.Sprint(err))

	write("large.csv", strings.Repeat("x", maxFileBytes+1))
	_, err = Read(dir)
	same(t, filepath.Join(dir, "large.csv")+" is larger than 1 MiB", fmt.Sprint(err))

	must(t, syscall.Mkfifo(filepath.Join(dir, "b.yaml"), 0o600))
	_, err = Read(dir)
	same(t, filepath.Join(dir, "b.yaml")+" is not a regular file", fmt.Sprint(err))
}

func TestSignaturesAreRead(t *testing.T) {
	for text, want := range map[string]string{
		`f()`: ``,
		`def f(a, /, b: dict[str, int] = None, *, c='x,"y', d=-1.5,) -> tuple[int, int]:`: `positional a|ordinary b=null|keyword c="x,\"y"|keyword d=-1.5`,
		`f(*rest, a=..., b=True, **more)`:                                                 `args rest|keyword a=|keyword b=true|kwargs more`,
		`größe(é="\u00e9)\n")`:                                                            `ordinary é="é)\n"`,
	} {
		s, err := parseSignature(text)
		must(t, err)
		var got []string
		for _, p := range s.parameters {
			if got = append(got, p.Kind+" "+p.Name); p.Optional {
				got[len(got)-1] += "=" + string(p.Default)
			}
		}
		same(t, want, strings.Join(got, "|"))
	}
}

func FuzzContract(f *testing.F) {
	f.Add(Example)
	f.Add(oneCase("each: {}, for: {i: {from: 0, to: $n - 1}}, call: f, args: [$i], between: [$n, 9]"))
	f.Fuzz(func(t *testing.T, text string) {
		set, err := Files{"c.yaml": []byte(text)}.Parse()
		if err != nil {
			if !strings.HasPrefix(err.Error(), "c.yaml:") {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		c := set.byName["c"]
		p, err := c.plan(c.data.records)
		must(t, err)
		for i, k := range c.Checks {
			if got := k.evaluate(p.checks[i], nil); got.Status != "failed" {
				t.Errorf("%s passes with no answers", k.Name)
			}
		}
	})
}

func FuzzSignature(f *testing.F) {
	f.Add(`f(a, /, b: int = 1, *c, d='x', **e) -> None`)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := parseSignature(text)
		if err == nil && (!s.accepts(s.parameters) || s.accepts(append(slices.Clone(s.parameters), parameter{}))) {
			t.Errorf("%q does not accept just itself", text)
		}
	})
}
