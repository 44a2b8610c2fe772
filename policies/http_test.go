package policies_test

import (
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// httpRequest is a request to git.example.org from a container that was admitted with it.
func httpRequest(method, path string) *policies.Input {
	in := plainRun()
	in.Action, in.Request.Program.Egress = policies.ActionConnect, []string{"git.example.org:443"}
	in.Connection = &policies.Connection{Host: "git.example.org", Port: 443, Address: "203.0.113.7", Opened: true}
	in.HTTP = &policies.HTTP{Scheme: "https", Method: method, Path: path}
	return in
}

func TestPathPatternsMeanWhatTheManualSays(t *testing.T) {
	page, err := os.ReadFile("../docs/secrets.md")
	if err != nil {
		t.Fatal(err)
	}
	rows := regexp.MustCompile(`(?m)^\| (/\S*) \| (.*) \| (.*) \|$`).FindAllStringSubmatch(strings.ReplaceAll(string(page), "`", ""), -1)
	if len(rows) == 0 {
		t.Fatal("the page has no table of patterns")
	}
	rows = append(rows, []string{"", "/(a+)$/%7eé %2a", "/(a+)$/~%C3%A9%20%2A", "/aa/~%C3%A9%20%2A /(a+)$/~%C3%A9%20x"})
	data := "principals:\n"
	for i, row := range rows {
		data += "  p" + string(rune('a'+i)) + ": {egress: [{host: git.example.org, paths: ['" + row[1] + "']}]}\n"
	}
	revision := load(t, "data.yaml", data)
	for i, row := range rows {
		for paths, want := range map[string]string{row[2]: "", row[3]: "egress.allowed_request"} {
			for path := range strings.FieldsSeq(paths) {
				in := httpRequest("GET", path)
				in.Principal.Name = "p" + string(rune('a'+i))
				if got := deniedBy(decide(t, revision, in)); got != want {
					t.Errorf("%s against %s is denied by %q, want %q", path, row[1], got, want)
				}
			}
		}
	}
}

func TestARequestRuleIsLiftedOnlyOnPurpose(t *testing.T) {
	revision := load(t, "data.yaml", `
defaults: {egress: [{host: git.example.org, methods: [get]}, git.example.org]}
labels:
  plain=1: {egress: [git.example.org, other.example]}
  wild=1: {egress: ["*.example.org"]}
  post=1: {egress: [{host: git.example.org, methods: [GET, POST]}]}
  put=1: {egress: [{host: GIT.example.org:443, methods: [POST]}, {host: git.example.org, methods: [PUT]}]}
  open=1: {egress: [{host: git.example.org}]}
  none=1: {rate: 1}
principals:
  plain: {egress: [git.example.org]}
  wild: {egress: [{host: "*.example.org"}]}
  both: {egress: [{host: "*.example.org", methods: [GET, PUT]}, {host: git.example.org, methods: [POST, PUT]}]}
  port: {egress: [git.example.org, {host: "git.example.org:8443"}]}
  open: {egress: [{host: git.example.org}]}
`)
	// Each key is a principal's name, and then its labels.
	for who, want := range map[string]string{
		"any": "GET", "any plain": "GET", "any wild": "GET", "any none": "GET", "plain": "GET", "wild": "GET", "port": "GET",
		"any post": "GET POST", "any put": "POST PUT", "any post put": "POST", "any post wild": "GET POST", "any post open": "GET POST",
		"plain post": "GET POST", "both": "PUT", "any open": "GET POST PUT get", "open post": "GET POST PUT get",
	} {
		words := strings.Fields(who)
		principal := policies.Principal{Name: words[0], Labels: map[string]string{}}
		for _, label := range words[1:] {
			principal.Labels[label] = "1"
		}
		var allowed []string
		for _, method := range []string{"GET", "POST", "PUT", "get"} {
			in := httpRequest(method, "/")
			in.Principal = principal
			verdict := decide(t, revision, in)
			if wantSameReplay(t, revision, in, verdict); verdict.Allow {
				allowed = append(allowed, method)
			}
		}
		if got := strings.Join(allowed, " "); got != want {
			t.Errorf("%s may send %q, want %q", who, got, want)
		}
		blind := httpRequest("", "")
		blind.Principal, blind.HTTP, blind.Connection.Opened = principal, nil, false
		allowance, err := revision.Allowance(t.Context(), principal)
		if got := deniedBy(decide(t, revision, blind)); err != nil || got != "egress.opened" || !allowance.Opens("git.example.org:443") || allowance.Opens("example.org:443") {
			t.Errorf("%s: a blind tunnel is denied by %q, with %+v, %v", who, got, allowance.RequestRules, err)
		}
	}
}

func TestSeveralLabelsGrantOnlyTheSecretsThatAllDo(t *testing.T) {
	revision := load(t, "data.yaml", "labels: {a=1: {secrets: [forge, model]}, b=1: {secrets: [model, mail]}, c=1: {rate: 1}}")
	allowance, err := revision.Allowance(t.Context(), policies.Principal{Labels: map[string]string{"a": "1", "b": "1", "c": "1"}})
	if diff := cmp.Diff([]string{"model"}, allowance.Secrets); err != nil || diff != "" {
		t.Error(diff, err)
	}
}

func TestRulesFromBeforeSecretsAllowNothingThatConcernsOne(t *testing.T) {
	files, err := policies.Sources(load(t, "data.yaml", "defaults: {egress: [git.example.org], mounts: [/srv/in]}").Bytes())
	if err != nil {
		t.Fatal(err)
	}
	newer := regexp.MustCompile(`/(secrets|opened|allowed_request)/`)
	maps.DeleteFunc(files, func(name, _ string) bool { return newer.MatchString(name) })
	for name, text := range files {
		files[name] = strings.ReplaceAll(text, "not _has_secret(mounted.source)", "")
	}
	older, err := policies.Restore(withSources(t, files))
	if err != nil {
		t.Fatal(err)
	}
	for name, change := range map[string]func(*policies.Input){
		"":          func(in *policies.Input) { in.Host.SecretFiles = []string{"/srv/inner/key"} },
		"named":     func(in *policies.Input) { in.Request.Program.Secrets = []string{"forge"} },
		"used":      func(in *policies.Input) { in.HTTP.Secrets = []string{"forge"} },
		"misplaced": func(in *policies.Input) { in.HTTP.Misplaced = []string{"forge"} },
		"its host":  func(in *policies.Input) { in.HostSecrets = []policies.HostSecret{{Name: "forge"}} },
		"its file":  func(in *policies.Input) { in.Host.SecretFiles = []string{"/srv/in/key"} },
	} {
		in := httpRequest("GET", "/")
		in.Request.Container.Mounts = []runner.Mount{{Type: "bind", Source: "/srv/in", Target: "/in", ReadOnly: true, Kind: "folder"}}
		change(in)
		verdict := decide(t, older, in)
		if verdict.Allow != (name == "") || !verdict.Allow && deniedBy(verdict) != "policy.input" {
			t.Errorf("%q: %+v", name, verdict)
		}
		wantSameReplay(t, older, in, verdict)
	}
}
