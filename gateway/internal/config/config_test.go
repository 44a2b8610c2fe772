package config

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "pool: 2\ncapacity:\n  memory: 1 GiB\n  queue_wait: 5s\nlanguages:\n  ruby: {command: [ruby], file: main.rb}\n"
	want := Default()
	want.Pool, want.Capacity.Memory, want.Capacity.QueueWait = 2, 1<<30, Duration(5*time.Second)
	want.Languages["ruby"] = Language{Command: []string{"ruby"}, File: "main.rb"}
	for _, text := range []string{
		clean, "\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "\n\n---\n" + clean + "\n---\n", clean + "isolation:\n  runtimes: {}\n",
		strings.NewReplacer("pool", "Pool", "memory", "MEMORY", "file", "File").Replace(clean),
	} {
		got, err := parse([]byte(text))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v %s", text, err, diff)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"pol: 1":                                              `line 1: unknown key "pol"`,
		"tls:\n  certificate: x":                              `line 2: unknown key "certificate"`,
		"pool: 1\npool: 2":                                    `line 2: "pool" is set twice`,
		"pool: 1\nPool: 2":                                    `line 2: "Pool" is set twice`,
		strings.Repeat("pool: 1\n", 50_000):                   `line 2: "pool" is set twice`,
		"listen:\u00a0a":                                      "line 1 has a no-break space",
		"pool: 1\n---\npool: 2":                               "second YAML document",
		"isolation:\n  default:":                              "line 2: isolation.default has no value",
		"isolation:":                                          "line 1: isolation has no value",
		"policy: {bundle: ~}":                                 "policy.bundle has no value",
		"policy: {bundle: 'http://a.example/b'}":              "plain HTTP is refused",
		"policy: {bundle: 'https://u:p@a.example/b'}":         "must not hold a user",
		"policy: {bundle: 'oci://a.example/b'}":               "REPOSITORY:TAG",
		"policy: {bundle: b.tar.gz, bundle_ca: ca.pem}":       "https:// or oci://",
		"policy: {bundle_poll: 10ms}":                         "policy.bundle_poll",
		"backend: podman":                                     "neither oci nor docker",
		"backend: oci\nkubernetes: {namespace: a}":            "remove it, or the kubernetes section",
		"launcher: {socket: a, data_dir: b}":                  "from its own flags",
		"launcher: {runtimes: {kata: kata}}":                  `unknown key "kata"`,
		"e2b: {domain: 'https://a.example'}":                  "e2b.domain",
		"e2b: {templates: {'a b': {profile: default}}}":       `the name "a b"`,
		"e2b: {templates: {a: {memory: 1GiB}}}":               `unknown key "memory"`,
		"pool: -1":                                            "pool: -1",
		"pools: [{profile: standard}]":                        "pools[0].size: give the number",
		"pools: [{size: 1}, {size: 1, isolation: vm}]":        `pools[1].isolation: "vm"`,
		"pools: [{size: 1, modules: [json]}]":                 `unknown key "modules"`,
		"pools: [{size: 1, preload: [scikit-learn]}]":         `"scikit-learn" is not a module's name`,
		"pools: [{size: 1, preload: [.json]}]":                `".json" is not a module's name`,
		"pools: [{size: 1, preload: [json, json]}]":           `"json" is listed twice`,
		"pools: [{size: 200}, {size: 53}]":                    "add up to 257",
		"pools: [" + strings.Repeat("{size: 1},", 17) + "]":   "17 entries are more than 16",
		"listen: 8420":                                        "HOST:PORT",
		"tls: {cert: a}":                                      "both cert and key",
		"capacity: {memory: big}":                             "line 1",
		"isolation: {default: strong}":                        "isolation.default",
		"isolation: {runtimes: {gvisr: runsc}}":               `unknown key "gvisr"`,
		"isolation: {runtimes: {gvisor: runc}}":               "would weaken",
		"languages: {ruby: {command: [ruby], file: ../a.rb}}": "languages.ruby.file",
		"caches: {npm: {source: npm, target: /cache}}":        "caches.npm.source",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
}

func TestWithSettingKeepsTheRest(t *testing.T) {
	for _, text := range []string{"", "# mine", Initial, strings.ReplaceAll(Initial, "\n", "\r\n"), "# mine\npool: 4\nisolation:\n", "isolation:\n  # mine\n  default: container\n", "Isolation: {Default: container}"} {
		changed, err := WithSetting([]byte(text), "gvisor", "isolation", "default")
		if err != nil {
			t.Fatal(err)
		}
		want := Default()
		want.Isolation.Default = "gvisor"
		got, err := parse(changed)
		if err != nil || !cmp.Equal(got, want) || strings.Count(string(changed), "#") != strings.Count(text, "#") {
			t.Errorf("%q became %q: %v", text, changed, err)
		}
	}
}
