package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestEgressSettings(t *testing.T) {
	t.Parallel()
	load := func(text string) (config.Config, error) {
		file := filepath.Join(t.TempDir(), "config.yaml")
		gt.WriteFile(t, file, text)
		return config.Load(file)
	}
	shown, err := load(contractExamples(t, "egress.md", "yaml")[1])
	gt.Must(t, err)
	shown.Egress.Hosts, shown.Egress.Opaque = nil, nil
	if diff := cmp.Diff(config.Default().Egress, shown.Egress); diff != "" {
		t.Errorf("the manual's defaults are not the defaults:\n%s", diff)
	}
	for text, want := range map[string]string{
		`hosts: {"a.example:443": 10.0.0.5}`:                "is not one host name without a port",
		`hosts: {a.example: 10.0.0.5, A.example: 10.0.0.6}`: "or is there twice",
		`hosts: {a.example: b.example}`:                     `egress.hosts.a.example: "b.example" is not an IP address`,
		`opaque: [a.example]`:                               "is not one host:port",
		`opaque: ["*.example:22"]`:                          "is not one host:port",
		`concurrent: 61`:                                    "is not between 1 and 60",
		`connections: 0`:                                    "must each be more than 0",
		`download: 1GiB`:                                    "unknown key",
	} {
		if _, err := load("egress: {" + text + "}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
