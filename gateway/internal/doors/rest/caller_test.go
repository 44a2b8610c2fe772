package rest

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
)

func TestOnlyAReplicaCanNameTheSourceAddress(t *testing.T) {
	for _, c := range []struct {
		replica                  bool
		header, address, claimed string
	}{
		{false, "", "192.0.2.1", ""}, {false, "198.51.100.9", "192.0.2.1", "198.51.100.9"},
		{true, "203.0.113.5", "203.0.113.5", ""}, {true, "a, b, 203.0.113.5", "203.0.113.5", "a, b"},
	} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		if r.Header.Set("X-Forwarded-For", c.header); c.replica {
			r = r.WithContext(FromReplicas(r.Context()))
		}
		r.Header.Set("Traceparent", "00-not-a-trace-01")
		if got, err := Caller(r, auth.Principal{}, "rest"); err != nil || got.Address != c.address || got.ForwardedFor != c.claimed || got.Traceparent != "" {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

func FuzzTagsHeader(f *testing.F) {
	f.Add("task=1&user=a%3Db+c")
	f.Add("a%3Db=1&&;")
	f.Fuzz(func(t *testing.T, text string) {
		if tags, err := parseTags([]string{text}); err == nil {
			header := http.Header{}
			(&client.Client{Tags: tags}).SetHeaders(header)
			if again, err := parseTags(header.Values(client.TagsHeader)); err != nil || !maps.Equal(tags, again) {
				t.Errorf("%v came back as %v, %v", tags, again, err)
			}
		}
	})
}
