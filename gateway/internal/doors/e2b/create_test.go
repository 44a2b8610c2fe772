package e2b

import (
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
)

func translateCreate(body string) (client.Request, error) {
	var asked createRequest
	if err := decode([]byte(body), &asked); err != nil {
		return client.Request{}, err
	}
	translated, _, err := asked.translate(map[string]config.Template{"base": {}, "data": {Image: "example/data:1", Profile: "build"}})
	return translated, err
}

// wantRefusal fails for an error that would be taken for a fault of the gateway's.
func wantRefusal(t *testing.T, err error) {
	t.Helper()
	if p := problem.From(err); p.Status >= http.StatusInternalServerError && p.Code != "not_served" {
		t.Fatalf("got %v, caused by %v", p, p.Cause)
	}
}

func translatedCreates() map[string]client.Request {
	const id = "0shzms1v71rg6cejmr9ptwv1jtng"
	return map[string]client.Request{
		``: {},
		`{"templateID": "base", "timeout": 300, "secure": true, "allow_internet_access": true, "autoPause": false}`: {TTL: "300s"},
		`{"timeout": null, "metadata": null, "network": null, "mcp": null, "volumeMounts": [ ], "newer": false}`:    {},
		`{"templateID": "data", "metadata": {"a": "b"}, "envVars": {"C": "d"}}`: {
			Image: "example/data:1", Profile: "build", Tags: map[string]string{"a": "b"}, Env: map[string]string{"C": "d"},
		},
		`{"templateID": "example/other:2"}`: {Image: "example/other:2"},
		`{"templateID": "` + id + `"}`:      {Snapshot: id},
		`{"network": {"allowOut": ["a.example", "b.example:80", "192.0.2.1/32", "2001:db8::1"], "denyOut": ["0.0.0.0/0"], "allowPublicTraffic": false}}`: {
			Egress: []string{"a.example:443", "b.example:80", "192.0.2.1:443", "[2001:db8::1]:443"},
		},
		`{"network": {"allowOut": ["192.0.2.0/24"]}}`: {Container: client.Container{Network: new("bridge")}},
	}
}

func refusedCreates() map[string]string {
	return map[string]string{
		`{"timeout": 0}`:                                    "/timeout: want from 1",
		`{"timeout": 9223372036854775807}`:                  "/timeout: want from 1",
		`{"timeout": "5"}`:                                  "/timeout: want a whole number",
		`{"timeout": 5, "timeout": 6}`:                      "/timeout is given twice",
		`{"Timeout": 5}`:                                    "/Timeout is not an option",
		`{"network": {"bridge": true}}`:                     "/network/bridge is not an option",
		`{"autoResume": {"always": true}}`:                  "/autoResume/always is not an option",
		`{"metadata": {"a": 1}}`:                            "/metadata/a: want a string",
		`{"secure": false}`:                                 "need no access token are not served",
		`{"autoPauseMemory": true}`:                         "only the files",
		`{"mcp": {"a": {}}}`:                                "MCP servers inside a sandbox are not served",
		`{"network": {"rules": {"a.example": []}}}`:         "--secret",
		`{"network": {"allowOut": ["https://a.example/"]}}`: "/network/allowOut/0: want a host",
		`{"network": {"allowOut": ["a", "*.example"]}}`:     "/network/allowOut/1: name each host in full",
		`[]`: "one JSON object",
	}
}

func TestCreateIsTranslatedOrRefused(t *testing.T) {
	for body, want := range translatedCreates() {
		got, err := translateCreate(body)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", body, err, diff)
		}
	}
	for body, want := range refusedCreates() {
		if _, err := translateCreate(body); err == nil || !strings.Contains(message(problem.From(err)), want) {
			t.Errorf("%s: want %q, got %v", body, want, err)
		}
	}
}

// Whatever is sent, the one setting of the container that it can reach is the network, which policy then denies.
func FuzzCreate(f *testing.F) {
	for body := range translatedCreates() {
		f.Add(body)
	}
	for body := range refusedCreates() {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		translated, err := translateCreate(body)
		var parsed request.Parsed
		if err == nil {
			parsed, err = request.Parser{}.Parse(policies.ActionCreate, translated)
		}
		if err != nil {
			wantRefusal(t, err)
			return
		}
		if ttl := parsed.Facts.Limits.TTLMS; ttl != nil && *ttl < 1000 || len(parsed.Facts.Program.Egress) != len(translated.Egress) {
			t.Errorf("got %+v", parsed.Facts)
		}
		if translated.Container.Network = nil; !cmp.Equal(translated.Container, client.Container{}) || translated.Limits != (client.Limits{}) {
			t.Errorf("got %+v", translated)
		}
	})
}
