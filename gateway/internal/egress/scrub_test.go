package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
)

// plainScrub is the scrubber's specification.
func plainScrub(ms matchers, data []byte) []byte {
	out := bytes.Clone(data)
	for _, m := range ms {
		for _, pattern := range m.patterns {
			for i := range data {
				if bytes.HasPrefix(data[i:], pattern) {
					overwrite(out[i : i+len(pattern)])
				}
			}
		}
	}
	return out
}

func inPieces(source io.Reader, random *rand.Rand) io.Reader {
	return iofunc.Reader(func(p []byte) (int, error) { return source.Read(p[:min(len(p), 1+random.IntN(1<<random.IntN(8)))]) })
}

func checkScrubber(t *testing.T, ms matchers, data []byte, random *rand.Rand) {
	t.Helper()
	want := plainScrub(ms, data)
	read := func(live bool, refusal error) ([]byte, error) {
		return io.ReadAll(inPieces(ms.scrub(iotest.DataErrReader(inPieces(bytes.NewReader(data), random)), live, refusal), random))
	}
	if got, err := read(false, nil); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%q became %q, not %q: %v", data, got, want, err)
	}
	found := ms.find(data)
	live, _ := read(true, nil)
	for _, match := range found {
		for i := match.start; i < min(match.start+maxPassedEarly, match.end); i++ {
			live[i] = '*'
		}
	}
	if !bytes.Equal(live, want) {
		t.Fatalf("as a live stream, %q became %q, not %q", data, live, want)
	}
	got, err := read(false, io.ErrClosedPipe)
	if errors.Is(err, io.ErrClosedPipe) != (len(found) > 0) || !bytes.HasPrefix(want, got) || !bytes.HasPrefix(data, got) {
		t.Fatalf("with a refusal, %q became %q: %v", data, got, err)
	}
}

func TestTheScrubberAgreesWithAPlainSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	// With so few letters, values overlap themselves and each other.
	text := func(length int) (s string) {
		for range length {
			s += string("aab/"[random.IntN(4)])
		}
		return s
	}
	for range 1000 {
		ms := matchers{newMatcher(text(1 + random.IntN(1<<random.IntN(8)))), newMatcher(text(1 + random.IntN(30)))}
		var data []byte
		for range random.IntN(8) {
			patterns := ms[random.IntN(2)].patterns
			pattern := patterns[random.IntN(len(patterns))]
			data = append(append(data, text(random.IntN(9))...), pattern[:min(len(pattern), random.IntN(2*len(pattern)))]...)
		}
		checkScrubber(t, ms, data, random)
	}
}

func FuzzScrubber(f *testing.F) {
	f.Add("abcabcab", []byte("xabcabcabcabx"), uint64(1))
	f.Add("a/b c", []byte(`a\/b c a%2Fb+c YS9iIGM=`), uint64(2))
	f.Fuzz(func(t *testing.T, value string, data []byte, seed uint64) {
		if value != "" && len(value) < 200 {
			checkScrubber(t, matchers{newMatcher(value)}, data, rand.New(rand.NewPCG(seed, 0)))
		}
	})
}

func TestCommonEncodingsAreScrubbed(t *testing.T) {
	const value = "first/half+<&>~~~?second=half"
	quoted, err := json.Marshal(value)
	must(t, err)
	forms := []string{value, string(quoted), strings.ReplaceAll(string(quoted), "/", `\/`), url.QueryEscape(value), url.PathEscape(value), hex.EncodeToString([]byte(value))}
	for _, user := range []string{"", "a:", "ab:", "abc:"} {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(user+value)), base64.URLEncoding.EncodeToString([]byte(user+value+":x")))
	}
	for _, form := range forms {
		got, err := io.ReadAll(matchers{newMatcher(value)}.scrub(strings.NewReader(form), false, nil))
		if err != nil || len(got) != len(form) || bytes.Count(got, []byte("*")) < len(value) {
			t.Errorf("%s became %s: %v", form, got, err)
		}
	}
}
