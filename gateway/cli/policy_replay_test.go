package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
)

func TestAnAuditorCanReplayWithATokenFromAPipe(t *testing.T) {
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "Bearer secret" {
			t.Errorf("%s got the authorization %q", r.URL.Path, got)
		}
		if r.URL.Path == "/v1/me" {
			fmt.Fprint(w, `{"role": "auditor"}`)
		}
	}))
	defer gateway.Close()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	fmt.Fprintln(writer, "secret")
	writer.Close()
	t.Setenv("SALLYPORT_TOKEN", "")
	t.Setenv("SALLYPORT_TOKEN_FILE", fmt.Sprintf("/dev/fd/%d", reader.Fd()))
	if code := Main([]string{"policy", "replay", "--url", gateway.URL}); code != 0 {
		t.Errorf("got the exit code %d", code)
	}
}
