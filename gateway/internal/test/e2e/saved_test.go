package e2e

import (
	"cmp"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sallyport-dev/sallyport/gateway"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/issuertest"
)

func asPowerShellSaves(text string) string {
	saved, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))))
	return string(saved)
}

func TestFilesWorkHoweverTheyWereSaved(t *testing.T) {
	t.Parallel()
	for name, save := range map[string]func(string) string{
		"BOM and CRLF":    func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16":          asPowerShellSaves,
		"trailing spaces": func(text string) string { return strings.ReplaceAll(text, "\n", " \n") + "\n" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			issuer := issuertest.Start(t)
			certificate, key := selfSigned(t)
			dir := gt.NewState(t, gt.Options{Files: map[string]string{"tls.crt": certificate, "tls.key": key, "jwks.json": string(issuer.Keys())}})
			write := func(name, text string) { gt.WriteFile(t, filepath.Join(dir, name), save(text)) }
			resave := func(names ...string) {
				for _, name := range names {
					text, err := os.ReadFile(filepath.Join(dir, name))
					gt.Must(t, err)
					write(name, string(text))
				}
			}
			var url string
			run := func(args ...string) string {
				t.Helper()
				cmd := exec.CommandContext(t.Context(), gt.Binary(t), args...)
				cmd.Dir = dir
				cmd.Env = append(os.Environ(), "SALLYPORT_DIR="+dir, "SALLYPORT_URL="+url, "SALLYPORT_TOKEN=", "SALLYPORT_TOKEN_FILE=token", "SALLYPORT_CA=tls.crt")
				got := capture(t, cmd)
				if got.code != 0 {
					t.Fatalf("%v: %s", args, cmp.Or(got.stderr, got.stdout))
				}
				return got.stdout
			}
			run("policy", "bundle", "--sign", "--out", "policy.tar.gz")
			resave("keys/bundle.key", "keys/bundle.pub", "keys/log.key", "keys/image.pub", "trust/local.yaml", "tls.crt", "tls.key", "jwks.json")
			run("policy", "bundle", "--key", "keys/bundle.key", "--out", "policy.tar.gz")
			write("config.yaml", "tls: {cert: tls.crt, key: tls.key}\npolicy:\n  bundle: policy.tar.gz\noidc:\n"+
				"- {name: a, issuer: '"+issuer.URL+"', audience: sallyport, jwks_file: jwks.json, rules: [{claims: {sub: robot}, role: agent}]}\n")
			url = gt.Serve(t, dir, gateway.ServeOptions{Pool: new(0)}).URL

			write("token", issuer.Token(nil)+"\n")
			write("request.json", `{"command": ["true"]}`+"\n")
			run("policy", "eval", "request.json")
			answer := run("check", "--json", "request.json")
			write("answer.json", answer)
			write("receipt", fromJSON[struct{ Decision struct{ Receipt string } }](t, answer).Decision.Receipt)
			write("checkpoint", run("audit", "checkpoint"))
			resave("keys/log.pub")
			run("audit", "verify", "--key", "keys/log.pub", "--checkpoint", "checkpoint", "--receipt", "receipt", "--receipt", "answer.json")
			run("audit", "verify", "--key", "keys/log.pub", "receipt")
		})
	}
}

func TestYAMLFaultsThatAreHardToSeeAreNamed(t *testing.T) {
	t.Parallel()
	for want, text := range map[string]string{
		"line 1 is a Markdown fence":    "```yaml\na: 1\n```\n",
		"line 2 is indented with a tab": "a:\n\tb: 1\n",
		"line 1 has a no-break space":   "a:\u00a01\nb: 2\n",
	} {
		for _, name := range []string{"config.yaml", "policies/data.yaml", "contracts/price.yaml"} {
			dir := gt.NewState(t, gt.Options{Files: map[string]string{name: text}})
			err := gateway.Serve(t.Context(), dir, gateway.ServeOptions{Listen: "127.0.0.1:0", Pool: new(0), Listening: func(string) { t.Fatalf("%s was accepted", name) }})
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", name, err, want)
			}
		}
	}
}
