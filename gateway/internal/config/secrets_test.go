package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestLiveSecretsHaveOneSpelling(t *testing.T) {
	settings, err := parse([]byte(`
secrets:
  forge: {File: keys/forge.token, env: FORGE_TOKEN, hosts: ["Git.Example.org.:443", "git.example.org:0443", "[2001:DB8:0::1]:8443"]}
  model: {file: /etc/model.key, env: MODEL_KEY, hosts: ["git.example.org:443"], headers: [x-api-key], own_credentials: true, prefix: sk-}
`))
	if err != nil {
		t.Fatal(err)
	}
	live := settings.Live("/state")
	want := map[string]Secret{
		"forge": {File: "/state/keys/forge.token", Env: "FORGE_TOKEN", Hosts: []string{"git.example.org:443", "[2001:db8::1]:8443"}, Headers: []string{"Authorization"}},
		"model": {File: "/etc/model.key", Env: "MODEL_KEY", Hosts: []string{"git.example.org:443"}, Headers: []string{"X-Api-Key"}, OwnCredentials: true, Prefix: "sk-"},
	}
	if diff := cmp.Diff(want, live.Secrets) + cmp.Diff([]string{"forge", "model"}, live.SecretsFor("git.example.org:443")); diff != "" {
		t.Error(diff)
	}
	if found := live.SecretsFor("git.example.org:80"); len(found) > 0 {
		t.Errorf("another port has %v", found)
	}
}

func TestMistakesInASecretAreNamed(t *testing.T) {
	const valid = "secrets: {forge: {file: keys/a, env: TOKEN, hosts: ['a.example:443']}}\n"
	for _, c := range []struct{ old, new, want string }{
		{"forge", "Forge", "is not a secret's name"},
		{"forge", "'a,b'", "is not a secret's name"},
		{"file: keys/a,", "", "secrets.forge.file"},
		{"file:", "value:", `unknown key "value"`},
		{"env: TOKEN,", "", "secrets.forge.env: give the name"},
		{"TOKEN", "A=b", "secrets.forge.env: give the name"},
		{"TOKEN", "https_proxy", "the gateway sets"},
		{"TOKEN", "LD_PRELOAD", "the gateway sets"},
		{"\n", "\ncaches: {npm: {source: /a, target: /a, env: {TOKEN: b}}}", "the cache npm sets TOKEN too"},
		{"'a.example:443'", "", "secrets.forge.hosts: list"},
		{":443", "", "is not one host:port"},
		{"a.example", "*.example", "is not one host:port"},
		{"a.example", "https://a.example", "is not one host:port"},
		{"a.example", "[fe80::1%eth0]", "is not one host:port"},
		{"\n", "\negress: {opaque: ['A.example.:443']}", "is also in egress.opaque"},
		{"}}", ", headers: []}}", "list at least one"},
		{"}}", ", headers: ['Authorization: Bearer']}}", "only the names of headers"},
		{"}}", ", headers: [host]}}", "host cannot carry a secret"},
		{"}}", ", headers: [Content-Length]}}", "cannot carry a secret"},
		{"}}", ", headers: [Proxy-Authorization]}}", "cannot carry a secret"},
		{"}}", ", prefix: 'a:b'}}", "secrets.forge.prefix"},
	} {
		text := strings.Replace(valid, c.old, c.new, 1)
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: want %q, got %v", text, c.want, err)
		}
	}
}

func TestOnlySomeSectionsReload(t *testing.T) {
	started := Default()
	next, err := parse([]byte(`{pool: 1, capacity: {queue: 1}, policy: {shadow: a, bundle: b}, egress: {idle: 1s},
  caches: {a: {source: /a, target: /a}}, secrets: {a: {file: a, env: A, hosts: ["a.example:443"]}}}`))
	if err != nil {
		t.Fatal(err)
	}
	reloaded := started.Reloaded(next)
	diff := cmp.Diff([]string{"caches", "egress", "policy", "secrets"}, started.Differences(reloaded)) +
		cmp.Diff([]string{"capacity", "policy", "pool"}, reloaded.Differences(next))
	if diff != "" {
		t.Error(diff)
	}
}
