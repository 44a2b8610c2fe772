package policies_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/runner"
)

const contentRules = "modes: {content.imports: enforce, content.secrets: enforce, content.unread: enforce}\ncontent: {deny_imports: [socket, subprocess, ctypes]}"

// withCode does for a Python program what the gate does.
func withCode(revision *policies.Revision, code string) *policies.Input {
	in := plainRun()
	if in.Request.Program.ScriptBytes = int64(len(code)); revision.ContentReads().Any {
		revision.ReadContent(in, content.Sent{Code: []byte(code)})
	}
	return in
}

func TestContentIsWorkedOutOnlyForARevisionThatRefersToIt(t *testing.T) {
	rule := func(body string) []string { return []string{"r.rego", "package sallyport.site.r\n\n" + body} }
	for _, c := range []struct {
		files []string
		want  policies.ContentReads
	}{
		{append(rule(`deny contains "x" if object.get(input, "door", "") == "mcp"`), "data.yaml", "modes: {content.secrets: off}"), policies.ContentReads{}},
		{[]string{"data.yaml", "modes: {content.unread: warn}"}, policies.ContentReads{Any: true}},
		{rule(`ask contains "x" if "a" in input.content[_].imports`), policies.ContentReads{Any: true}},
		{rule("deny contains \"x\" if { some item in input.content; _bad(item) }\n_bad(i) if contains(i.text, \"a\")"), policies.ContentReads{Any: true, Text: true}},
		{rule(`deny contains "x" if contains(json.marshal(input), "zzz")`), policies.ContentReads{Any: true, Text: true, Digests: true}},
	} {
		revision, in := load(t, c.files...), plainRun()
		decide(t, revision, in)
		if got := revision.ContentReads(); got != c.want || (in.Content != nil) != c.want.Any {
			t.Errorf("%q: got %+v, with %+v", c.files, got, in.Content)
		}
	}
}

func TestContentRules(t *testing.T) {
	revision := load(t, "data.yaml", contentRules+"\nbase: {transfer: 3MiB}")
	want := func(t *testing.T, in *policies.Input, rules ...string) {
		t.Helper()
		if got := policies.RuleIDs(decide(t, revision, in).Violations); !slices.Equal(got, rules) {
			t.Errorf("got %v, want %v", got, rules)
		}
	}
	t.Run("are never cached", func(t *testing.T) {
		want(t, withCode(revision, "import string"))
		want(t, withCode(revision, "import socket"), "content.imports")
		if slices.ContainsFunc(revision.MemoValues().Keys(), func(key string) bool { return strings.Contains(key, "import s") }) {
			t.Error("the memo holds code")
		}
	})
	t.Run("do not pass bytes that they were not given", func(t *testing.T) {
		want(t, plainRun(), "content.imports", "content.unread")
	})
	t.Run("see a stream with the size of its limit", func(t *testing.T) {
		in := plainRun()
		in.Request.Program.StdinStreamed = true
		revision.ReadContent(in, content.Sent{Code: []byte("print(2)")})
		if want(t, in, "content.unread"); in.Content[1].Bytes != 3*mib {
			t.Errorf("got %+v", in.Content[1])
		}
	})
	t.Run("report only the first findings of an archive", func(t *testing.T) {
		in := archive(t, revision, 300)
		want(t, in, "content.imports", "content.unread")
		if got := len(decide(t, revision, in).Violations); got != 2*64 {
			t.Errorf("got %d findings", got)
		}
	})
}

// archive is a put of files that each break a rule.
func archive(t testing.TB, revision *policies.Revision, files int) *policies.Input {
	in, upload := plainRun(), &content.Upload{}
	in.Action, in.Request.Program, in.Transfer = policies.ActionPut, runner.Program{}, &policies.Transfer{Path: "/workspace"}
	for i := range files {
		path, text := fmt.Sprintf("/workspace/%d.py", i), []string{"import a, b, c, d, socket, ctypes; exec(x)", "\x00"}[i%2]
		in.Transfer.Entries = append(in.Transfer.Entries, policies.TransferEntry{Path: path, Type: policies.EntryFile, SizeBytes: int64(len(text))})
		if err := upload.Add(path, int64(len(text)), "", strings.NewReader(text)); err != nil {
			t.Fatal(err)
		}
	}
	revision.ReadContent(in, content.Sent{Upload: upload})
	return in
}

func TestAModuleNameThatCouldNeverMatchIsRefused(t *testing.T) {
	for _, name := range []string{"os.*", "scikit-learn", ".a", "import os"} {
		_, err := site.Load(policytest.Folder(t, "data.yaml", fmt.Sprintf("content: {deny_imports: [%q]}", name)))
		policytest.WantError(t, err, "would never match")
	}
}
