package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
)

func TestACreateRequestOfManyShortThingsIsRefused(t *testing.T) {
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

func TestANameFilterCannotCompileToAHugeProgram(t *testing.T) {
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

func TestAnExecsDescriptionKeepsNoVariables(t *testing.T) {
	t.Parallel()
	r, err := decodeExec([]byte(`{"Env": ["KEY=secret"], "Cmd": ["true"]}`))
	must(t, err)
	parsed, err := r.builder(nil)(&admission.Container{})
	if r.env != nil || parsed.Env["KEY"] != "secret" || err != nil {
		t.Errorf("the description has %q, and the request %q; %v", r.env, parsed.Env, err)
	}
}
