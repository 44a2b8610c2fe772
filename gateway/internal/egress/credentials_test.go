package egress

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
)

func TestTheValueGoesInTheNamedHeaders(t *testing.T) {
	r := newOpenedRig(t, nil)
	for _, header := range []string{
		bearer, "Authorization: token PH", "Authorization: PH", `Authorization: Token token="PH"`, "X-Forge: PH",
		"Authorization: Basic {x-access-token:PH}", "Authorization: Basic {ada.lovelace@research.example.org:PH}", "Authorization: Basic {:PH}",
		"Authorization: Basic {PH:}", "Authorization: Basic {PH:x-oauth-basic}", "Authorization: Basic PH",
	} {
		same(t, header, "200 OK", r.do(r.request(http.MethodGet, forgeURL+"/", nil, header)).Status)
		name, value, _ := strings.Cut(r.fill(header, r.value), ": ")
		if seen := r.reached(); !strings.Contains(seen[len(seen)-1], name+":["+value+"]") {
			t.Errorf("for %s the host saw %s", header, seen[len(seen)-1])
		}
		same(t, "secrets", []string{"forge"}, r.lastRequest().Secrets)
	}
}

func TestAPlaceholderAnywhereElseIsDenied(t *testing.T) {
	for _, lax := range []bool{false, true} {
		r := newOpenedRig(t, nil, func(r *openedRig) { r.permissive = lax })
		escaped := strings.ReplaceAll(fmt.Sprintf(" % x", r.placeholder), " ", "%")
		for name, c := range map[string][]string{
			"another header":        {forgeURL, "X-Note: PH"},
			"a header's name":       {forgeURL, "X-PH: 1"},
			"Basic, elsewhere":      {forgeURL, "X-Note: Basic {me:PH}"},
			"other base64":          {forgeURL, "X-Note: {a PH b}"},
			"the proxy's header":    {forgeURL, "Proxy-Authorization: Basic {me:PH}"},
			"the path":              {forgeURL + "/a/PH"},
			"a dropped segment":     {forgeURL + "/PH/../a"},
			"the query":             {forgeURL + "/?a=PH"},
			"in upper case":         {forgeURL + "/?a=" + strings.ToUpper(r.placeholder)},
			"percent-encoded":       {forgeURL + "/?a=" + escaped[:30] + r.placeholder[10:]},
			"encoded twice":         {forgeURL + "/?a=" + strings.ReplaceAll(escaped, "%", "%25")},
			"another host":          {"https://" + mirrorHost + "/simple/a", bearer},
			"another host in Basic": {"https://" + mirrorHost + "/simple/a", "Authorization: Basic {me:PH}"},
			"plain HTTP":            {"http://" + forgeHost, bearer},
			"plain HTTP to 443":     {"http://" + forgeHost + ":443", bearer},
		} {
			got := r.do(r.request(http.MethodGet, c[0], nil, c[1:]...))
			facts := r.lastRequest()
			same(t, name, [][]string{{"forge"}, nil}, [][]string{facts.Misplaced, facts.Secrets})
			if !lax {
				same(t, name, "403 Forbidden (sallyport: "+ruleMisplaced+")", got.Status)
			}
		}
		// Even where policy lets it pass, it stays a placeholder.
		if seen := r.reached(); lax != (len(seen) > 0) || len(newMatcher(r.value).find([]byte(fmt.Sprint(seen)), nil)) > 0 {
			t.Errorf("the host saw %q", seen)
		}
	}
}

func TestNoValueIsAddedOverPlainHTTP(t *testing.T) {
	r := newOpenedRig(t, nil, permissive, func(r *openedRig) { r.rig.server = mirror(t) })
	for _, p := range []*program{r.open(), r.tunnel(forgeHost + ":443")} {
		_, body := p.ask(r.fill("GET http://"+forgeHost+":443/ HTTP/1.1\r\nHost: x\r\n"+bearer+"\r\n\r\n", r.placeholder))
		if !strings.Contains(body, "Bearer "+r.placeholder) {
			t.Errorf("the host saw %s", body)
		}
	}
}

func TestAPlaceholderInABodyIsRefused(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, protocol func(*openedRig)) {
		bodies := make(chan string, 2)
		r := newOpenedRig(t, func(_ *openedRig, _ http.ResponseWriter, req *http.Request) {
			body, err := io.ReadAll(req.Body)
			bodies <- fmt.Sprint(err != nil, strings.TrimLeft(string(body), "x"))
		}, protocol)
		const refused = "403 Forbidden (sallyport: secret_misplaced)"
		same(t, "a small body", refused, r.do(r.request(http.MethodPost, forgeURL, strings.NewReader("a="+r.placeholder), bearer)).Status)
		same(t, "requests", nil, r.reached())
		stream := io.MultiReader(strings.NewReader(strings.Repeat("x", 200_000)), iotest.OneByteReader(strings.NewReader(r.placeholder)))
		same(t, "a stream", refused, r.do(r.request(http.MethodPost, forgeURL, stream, bearer)).Status)
		if got := <-bodies; got != "true" {
			t.Errorf("the host got %s", got)
		}
		r.expect([]string{allowed, "failed secret_misplaced", allowed, "failed secret_misplaced"}, public+":443")
	})
}

func TestACredentialOfTheProgramsOwnIsDenied(t *testing.T) {
	mine := strings.Repeat("k3y", 12)
	r := newOpenedRig(t, nil)
	lenient := newOpenedRig(t, nil, func(r *openedRig) {
		r.secrets["forge"] = config.Secret{File: r.file, Hosts: []string{forgeHost + ":443"}, Headers: []string{"Authorization", "X-Forge"}, OwnCredentials: true}
	})
	for name, c := range map[string][]string{
		"alone":                      {"authorization", "Authorization: Bearer " + mine},
		"in Basic":                   {"authorization", "Authorization: Basic {me:" + mine + "}"},
		"as the user":                {"authorization", "Authorization: Basic {" + mine[:24] + ":PH}"},
		"as the password":            {"authorization", "Authorization: Basic {PH:" + mine + "}"},
		"before the placeholder":     {"authorization", "Authorization: Bearer " + mine + " PH"},
		"after it":                   {"authorization", "Authorization: Bearer PH," + mine},
		"in a repeated header":       {"authorization", bearer, "Authorization: Bearer " + mine},
		"in the secret's other":      {"x-forge", bearer, "X-Forge: " + mine},
		"there, with an underscore":  {"x_forge", bearer, "X_Forge: " + mine},
		"in a cookie":                {"cookie", bearer, "Cookie: session=" + mine},
		"in a well-known header":     {"x-api-key", bearer, "X-Api-Key: " + mine},
		"in another":                 {"private-token", bearer, "Private-Token: " + mine},
		"in the query":               {"?access_token", bearer},
		"as another container's key": {"authorization", "Authorization: Bearer sallyport" + mine},
	} {
		target := forgeURL + "/"
		if c[0][0] == '?' {
			target += c[0] + "=" + mine
		}
		same(t, name, "403 Forbidden (sallyport: "+ruleOwnCredentials+")", r.do(r.request(http.MethodGet, target, nil, c[1:]...)).Status)
		same(t, name, c[:1], r.lastRequest().OwnCredentials)
		same(t, name+", where the secret allows it", "200 OK", lenient.do(lenient.request(http.MethodGet, target, nil, c[1:]...)).Status)
	}
	same(t, "requests", nil, r.reached())
	same(t, "ordinary headers", "200 OK", r.get("/?page_token=2", "Idempotency-Key: "+mine, "Npm-Auth-Type: web", "X-Page-Token: 2").Status)
}

func TestCookiesThatCouldNotBeSentBackAreDropped(t *testing.T) {
	r := newOpenedRig(t, func(_ *openedRig, w http.ResponseWriter, _ *http.Request) { w.Header().Set("Set-Cookie", "a=b") })
	same(t, "from the secret's host", "", r.get("/").Header.Get("Set-Cookie"))
	same(t, "from another", "a=b", r.do(r.request(http.MethodGet, "https://"+mirrorHost+"/simple/a", nil)).Header.Get("Set-Cookie"))
}

func TestTheFileIsReadAtEachUse(t *testing.T) {
	r := newOpenedRig(t, nil)
	for content, want := range map[string]string{
		"first": "first", "\uFEFFsecond\r\n": "second", "\n two words \n\n": "two words", "\xff\xfet\x00w\x00o\x00\r\x00\n\x00": "two",
	} {
		must(t, os.WriteFile(r.file, []byte(content), 0o600))
		r.get("/")
		if seen := r.reached(); !strings.Contains(seen[len(seen)-1], "[Bearer "+want+"]") {
			t.Errorf("for %q the host saw %s", content, seen[len(seen)-1])
		}
	}
}

func TestABadFileRefusesAndSendsNothing(t *testing.T) {
	r := newOpenedRig(t, nil)
	cases := [][2]string{
		{"", "is empty"}, {"\uFEFF \r\n", "is empty"}, {r.value + "\r\nX-More: 1", "has more than one line"},
		{strings.Repeat("x", maxValueBytes+1), "is larger than 16 KiB"}, {"", "is missing"},
	}
	for _, c := range cases {
		if must(t, os.WriteFile(r.file, []byte(c[0]), 0o600)); c[1] == "is missing" {
			must(t, os.Remove(r.file))
		}
		got := r.get("/")
		same(t, c[1], "503 Service Unavailable (sallyport: secret_unavailable)", got.Status)
		if !strings.Contains(got.body, `"forge" `+c[1]) || strings.Contains(got.body, r.file) || strings.Contains(got.body, r.value) {
			t.Errorf("got %s", got.body)
		}
	}
	r.expect(slices.Repeat([]string{allowed, "failed secret_unavailable"}, len(cases)))
}
