package admission

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
)

func TestASecretCannotTakeAVariableOfTheGateways(t *testing.T) {
	parsed := request.New()
	parsed.Facts.Program = runner.Program{TTY: true, Egress: []string{"a.example:443"}}
	r := &evaluation{req: NewRun(parsed), opened: parsed.Facts.Program.Egress}
	for name := range r.environment() {
		settings := config.Default()
		settings.Secrets = map[string]config.Secret{"a": {File: "a", Env: name, Hosts: r.opened}}
		if settings.Validate() == nil {
			t.Errorf("a secret may use %s", name)
		}
	}
}

func TestAPlaceholderNeedsNoEscaping(t *testing.T) {
	first, second := newPlaceholder("sk-"), newPlaceholder("sk-")
	if !regexp.MustCompile(`^sk-[a-z0-9]{40}$`).MatchString(first) || first == second {
		t.Errorf("got %s and %s", first, second)
	}
}

func TestNamingASecretAddsItsHosts(t *testing.T) {
	settings := &config.Live{Secrets: map[string]config.Secret{
		"forge": {Env: "FORGE", Hosts: []string{"git:443", "api:443"}},
		"write": {Env: "FORGE", Hosts: []string{"git:443"}},
		"model": {Env: "MODEL", Hosts: []string{"api:443"}},
	}}
	for _, c := range []struct {
		secrets, named, want []string
		env                  map[string]string
		invalid              string
	}{
		{secrets: []string{"forge", "model"}, named: []string{"other:443"}, want: []string{"other:443", "git:443", "api:443"}},
		{secrets: []string{"forge"}, named: []string{"api:443"}, want: []string{"api:443"}},
		{secrets: []string{"undeclared", "also-undeclared"}},
		{env: map[string]string{"FORGE": "mine"}},
		{secrets: []string{"forge"}, env: map[string]string{"FORGE": "mine"}, invalid: "/env/FORGE"},
		{secrets: []string{"forge", "write"}, invalid: "/secrets/1"},
	} {
		parsed := request.Parsed{Env: c.env}
		parsed.Facts.Program = runner.Program{Secrets: c.secrets, Egress: c.named}
		r := &evaluation{req: NewRun(parsed)}
		switch err := r.addSecrets(settings); {
		case c.invalid != "":
			if err == nil || problem.From(err).Field != c.invalid {
				t.Errorf("%+v: got %v", c, err)
			}
		case err != nil || !cmp.Equal(c.want, r.req.Facts.Program.Egress):
			t.Errorf("%+v: got %v, %v", c, r.req.Facts.Program.Egress, err)
		}
	}
}

func TestASecretsFileIsGuardedAtBothEndsOfALink(t *testing.T) {
	root := request.ResolvePath(t.TempDir())
	target, link := filepath.Join(root, "target"), filepath.Join(root, "link")
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	settings := &config.Live{Dir: root + "/state", Secrets: map[string]config.Secret{"a": {File: link}, "b": {File: root + "/state/keys/b"}}}
	if diff := cmp.Diff([]string{link, target}, secretFiles(settings)); diff != "" {
		t.Error(diff)
	}
}
