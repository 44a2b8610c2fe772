package admin

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestACaseCanGiveSecretsAndAnHTTPRequest(t *testing.T) {
	page, err := os.ReadFile("../../../docs/secrets.md")
	policyMust(t, err)
	example := func(start string) string {
		return string(regexp.MustCompile("(?s)```\\w+\n(" + start + ".*?)```").FindSubmatch(page)[1])
	}
	cases := strings.NewReplacer(
		"FORGE", `secrets: {forge: {hosts: ["git.example.org:443"]}}`, "GIT", "action: connect, destination: {host: git.example.org}",
	).Replace(`
- {name: named, FORGE, request: {command: [ls], secrets: [forge]}, expect: {allow: true}}
- {name: undeclared, request: {command: [ls], secrets: [forge]}, expect: {rules: [secrets.granted]}}
- {name: stranger, FORGE, principal: other, request: {command: [ls], secrets: [forge]}, expect: {rules: [secrets.granted, egress.allowed_host]}}
- {name: tunnel, FORGE, GIT, expect: {allow: true}}
- {name: read, FORGE, GIT, http: {path: /team/x/../%61pp.git/HEAD, secrets: [forge]}, expect: {allow: true}}
- {name: escape, FORGE, GIT, http: {path: /team/app.git/../other.git}, expect: {rules: [egress.allowed_request]}}
- {name: streamed, FORGE, GIT, http: {path: /team/app.git, streamed: true, secrets: [forge]}, expect: {rules: [site.small_pushes]}}
- {name: plain, FORGE, GIT, http: {scheme: http, path: /team/app.git, misplaced: [forge]}, expect: {rules: [secrets.placeholder]}}
- {name: own, FORGE, GIT, http: {path: /team/app.git, own_credentials: [Cookie]}, expect: {rules: [secrets.own_credential]}}
- {name: mirror, principal: other, action: connect, destination: {host: mirror.example.org}, http: {method: PUT}, expect: {rules: [egress.allowed_request]}}
`)
	local, dir := policySite(t, map[string]string{
		"small_pushes.rego": example("package"), "small_pushes_test.yaml": example("cases:"), "more_test.yaml": cases,
		"data.yaml": example("principals:") + example("defaults:"),
	})
	tests, err := local.TestPolicy(t.Context(), dir, time.Now())
	policyMust(t, err)
	for _, result := range tests.Results {
		if !result.Passed {
			t.Errorf("%s: %s", result.Name, result.Detail)
		}
	}
	if want := strings.Count(cases, "- {name") + 1; len(tests.Results) != want {
		t.Errorf("%d of %d cases ran", len(tests.Results), want)
	}
}
