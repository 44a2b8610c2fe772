package docker

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
)

func TestAnOrderOfManyShortThingsIsRefused(t *testing.T) {
	t.Parallel()
	many := func(format string) string {
		items := make([]string, maxTexts+1)
		for i := range items {
			items[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
		}
		return strings.Join(items, ",")
	}
	wantVerdicts(t, newRig(t), map[string][]string{"invalid_field": {
		config(`"Env": [` + many(`"A"`) + `]`), config(`"Labels": {` + many(`"#": ""`) + `}`), config(`"Volumes": {` + many(`"/#": {}`) + `}`),
		host(`"SecurityOpt": [` + many(`"no-new-privileges"`) + `]`), host(`"ConsoleSize": [` + many("1") + `]`), host(`"Ulimits": [` + many("{}") + `]`),
		config(`"NetworkingConfig": {"EndpointsConfig": {` + many(`"#": {}`) + `}}`),
	}})
}

func TestANameFilterCannotStandForAVastProgram(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for pattern, want := range map[string]int{
		"^/box-[0-9a-f]{12}$":                      http.StatusOK,
		"(" + strings.Repeat("ab", 50) + "){1000}": http.StatusBadRequest,
		"((abcdefghij){30,}){30}":                  http.StatusBadRequest,
		strings.Repeat("a{999}", 100):              http.StatusBadRequest,
		"(":                                        http.StatusBadRequest,
	} {
		query := url.Values{"filters": {`{"name": ["` + pattern + `"]}`}}
		if got := r.send(httptest.NewRequest(http.MethodGet, prefix+"/containers/json?"+query.Encode(), nil)); got.status != want {
			t.Errorf("%.40s: got %d %s", pattern, got.status, got.message)
		}
	}
}

func TestOnePrincipalsCallsAreBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	body, feed := io.Pipe()
	var calls sync.WaitGroup
	for range maxCalls {
		slow := httptest.NewRequest(http.MethodGet, prefix+"/_ping", body)
		slow.ContentLength = 1
		calls.Go(func() { r.send(slow) })
	}
	ping := func() exchange { return r.send(httptest.NewRequest(http.MethodGet, prefix+"/_ping", nil)) }
	eventually(t, "the calls to begin", func() bool { return r.space(agent.Name).calls.Load() == maxCalls })
	wantVerdict(t, "one more call", ping(), "too_many_calls")
	must(t, feed.Close())
	calls.Wait()
	if got := ping(); got.status != http.StatusOK {
		t.Errorf("afterwards: %d %s", got.status, got.message)
	}
}
