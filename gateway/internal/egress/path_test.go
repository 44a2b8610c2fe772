package egress

import (
	"math/rand/v2"
	"net/url"
	"path"
	"strings"
	"testing"
)

var pathCases = map[string]string{
	"":                         "/",
	"/":                        "/",
	"/team/app.git/info/refs":  "/team/app.git/info/refs",
	"/simple/greeting/":        "/simple/greeting/",
	"/@scope%2fname":           "/@scope%2Fname",
	"/%40scope%2Fname/-/a.tgz": "/%40scope%2Fname/-/a.tgz",
	"/%74eam/%7euser/a%2Db":    "/team/~user/a-b",
	"/é/a|b#c":                 "/%C3%A9/a%7Cb%23c",
	"/100%25/a%2520b":          "/100%25/a%2520b",
	"/compare/a...b/.well":     "/compare/a...b/.well",
	"/shop/;jsessionid=1":      "/shop/;jsessionid=1",
	"/repo/./InRelease":        "/repo/InRelease",
	"/team/app.git/../other":   "/team/other",
	"/a/b/..":                  "/a/",
	"//a///b//":                "/a/b/",
	"*":                        "it does not begin with a slash",
	"/a/../../b":               "it leads above the root",
	"/a/%2e%2E/b":              "it hides a dot segment",
	"/a/.%2e/b":                "it hides a dot segment",
	"/a/..%2Fb":                "it hides a dot segment",
	"/a%2f..%2fb":              "it hides a dot segment",
	"/a/..;/b":                 "it hides a dot segment",
	"/a/.;x=1/b":               "it hides a dot segment",
	"/a/..%3Bx/b":              "it hides a dot segment",
	"/a/..%3F":                 "it hides a dot segment",
	"/a/..%20/b":               "it hides a dot segment",
	"/a/%EF%BC%8E%EF%BC%8E/b":  "it hides a dot segment",
	"/a/%2Fb":                  "it hides an empty segment",
	"/a/;x/b":                  "it hides an empty segment",
	`/a\..\b`:                  "it has a backslash",
	"/a/..%5cb":                "it has a backslash",
	"/a/%252e%252e/b":          "it is percent-encoded twice",
	"/a/%25%32%65/b":           "it is percent-encoded twice",
	"/a/x%252Fb":               "it is percent-encoded twice",
	"/a/%25c0%25ae":            "it is percent-encoded twice",
	"/a/%c0%ae%c0%ae/b":        "it is not UTF-8",
	"/a/%u002e":                "it has a % that begins no escape",
	"/a%":                      "it has a % that begins no escape",
	"/a%00.txt":                "it has a control character",
	"/a%0d%0aHost:%20b":        "it has a control character",
}

func TestCanonicalPaths(t *testing.T) {
	for raw, want := range pathCases {
		got, err := canonicalPath(raw, true)
		if err != nil {
			got = err.Error()[:min(len(want), len(err.Error()))]
		}
		same(t, raw, want, got)
	}
	for raw, want := range map[string]string{"/a//b": "it has a doubled slash", "/" + strings.Repeat("é", maxPathBytes/6+1): "it is longer than 8192 bytes"} {
		if _, err := canonicalPath(raw, false); err == nil || err.Error() != want {
			t.Errorf("%.20s: got %v, want %s", raw, err, want)
		}
	}
}

// checkPath checks that a canonical path is its own canonical form, and that a server finds nothing in it to resolve.
func checkPath(t *testing.T, raw string) (accepted bool) {
	t.Helper()
	got, err := canonicalPath(raw, true)
	if err != nil {
		return false
	}
	if again, err := canonicalPath(got, false); again != got {
		t.Fatalf("%q became %q, and then %q, %v", raw, got, again, err)
	}
	if parsed, err := url.ParseRequestURI(got); err != nil || parsed.RequestURI() != got || parsed.RawQuery != "" {
		t.Fatalf("%q became %q, which is not a path alone: %v", raw, got, err)
	}
	for _, read := range []string{got, unescape(got), unescape(unescape(got))} {
		segments := strings.Split(strings.ReplaceAll(read, `\`, "/"), "/")
		for i := range segments {
			segments[i], _, _ = strings.Cut(segments[i], ";")
		}
		if read = strings.Join(segments, "/"); path.Clean(read) != read && path.Clean(read)+"/" != read || read == "//" {
			t.Fatalf("%q became %q, which a server may read as %q", raw, got, read)
		}
	}
	return true
}

func TestNoServerResolvesACanonicalPathFurther(t *testing.T) {
	pieces := strings.Fields(`/ / / / a b . .. %2e %2E %2f %2F %5c \ ; %3b %25 2e 2f % %20 %00 é %c0%ae %61 @ ? #`)
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range 20_000 {
		raw := "/"
		for range random.IntN(8) {
			raw += pieces[random.IntN(len(pieces))]
		}
		if checkPath(t, raw) {
			accepted++
		}
	}
	if accepted < 5000 {
		t.Errorf("only %d paths were accepted", accepted)
	}
}

func FuzzCanonicalPath(f *testing.F) {
	for raw := range pathCases {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) { checkPath(t, raw) })
}
