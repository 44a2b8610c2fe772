package admission

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

var gapMark = regexp.MustCompile(`\n\[sallyport: output cut, (\d+) bytes left out here\]\n`)

func writeInPieces(random *rand.Rand, c *cutter, data []byte) {
	for len(data) > 0 {
		n := min(1+random.IntN(3000), len(data))
		_, _ = c.Write(data[:n])
		data = data[n:]
	}
}

func TestACutKeepsTheStartAndTheEndWithinTheLimit(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 2)), []rune("aé€😀\n")
	for round := range 600 {
		limit := 1024 + random.IntN(8000)
		var text strings.Builder
		for size := []int{random.IntN(limit), limit - 3, limit + 4, limit + random.IntN(30000)}[round%4]; text.Len() < size; {
			text.WriteRune(letters[random.IntN(len(letters))])
		}
		var got bytes.Buffer
		whole, c := text.String(), &cutter{next: &got, limit: int64(limit), reserve: func(int64) bool { return true }}
		writeInPieces(random, c, []byte(whole))
		if err := c.flush(""); err != nil || got.Len() > limit+utf8.UTFMax || !utf8.Valid(got.Bytes()) {
			t.Fatalf("round %d: %d bytes under a limit of %d, valid %t, error %v", round, got.Len(), limit, utf8.Valid(got.Bytes()), err)
		}
		parts := gapMark.Split(got.String(), -1)
		if len(whole) <= limit || len(parts) == 1 {
			if got.String() != whole || c.omitted != 0 {
				t.Fatalf("round %d: %d bytes under a limit of %d were changed", round, len(whole), limit)
			}
			continue
		}
		gap, _ := strconv.Atoi(gapMark.FindStringSubmatch(got.String())[1])
		if len(parts) != 2 || whole != parts[0]+whole[len(parts[0]):len(parts[0])+gap]+parts[1] || int64(gap) != c.omitted || len(parts[1]) < limit/4 {
			t.Fatalf("round %d: a start of %d, a gap of %d and an end of %d do not make %d bytes", round, len(parts[0]), gap, len(parts[1]), len(whole))
		}
	}
}

func TestACutRenewsItsLimitAtEachFlush(t *testing.T) {
	var got bytes.Buffer
	c := &cutter{next: &got, limit: 1 << 20, reserve: func(int64) bool { return false }}
	for _, letter := range []string{"a", "b"} {
		_, _ = c.Write(bytes.Repeat([]byte(letter), 2<<20))
		if err := c.flush(""); err != nil {
			t.Fatal(err)
		}
	}
	kept := 1<<20 - endBytes + leastEndBytes - markBytes
	if a, b := strings.Count(gapMark.ReplaceAllString(got.String(), ""), "a"), strings.Count(gapMark.ReplaceAllString(got.String(), ""), "b"); a != kept || b != kept || c.omitted != int64(4<<20-2*kept) {
		t.Errorf("kept %d and %d, and left out %d; want %d of each", a, b, c.omitted, kept)
	}
}

func TestOnlyObjectsOfStringsAreResults(t *testing.T) {
	many := `{` + strings.Repeat(`"a": "b", `, maxDisplayTypes) + `"c": "d"}`
	for _, line := range []string{``, `[]`, `{}`, `"a"`, `{"a": 1}`, `{"a": {"b": "c"}}`, `{"a": "b"`, `{"a"`, `null`, many} {
		if got, dropped := parseDisplays([]byte(`{"text/plain": "1"}` + "\n" + line + "\n")); fmt.Sprint(got) != "[map[text/plain:1]]" || !dropped {
			t.Errorf("%q: got %v, dropped %t", line, got, dropped)
		}
	}
	if got, dropped := parseDisplays(bytes.Repeat([]byte(`{"a": "b"}`+"\n"), maxDisplays+1)); len(got) != maxDisplays || !dropped {
		t.Errorf("got %d results, dropped %t", len(got), dropped)
	}
}

func FuzzParseDisplays(f *testing.F) {
	f.Add([]byte(`{"text/plain": "1", "image/png": "AA=="}` + "\n" + `{"a": ["b"]}`))
	f.Fuzz(func(t *testing.T, lines []byte) {
		displays, _ := parseDisplays(lines)
		for _, display := range displays {
			if len(display) == 0 || len(display) > maxDisplayTypes {
				t.Fatalf("a result has %d types", len(display))
			}
		}
	})
}

func TestWhatBlamesANoexecFolder(t *testing.T) {
	for printed, want := range map[string]bool{
		"sh: 1: ./tool.sh: Permission denied\n":                                    true,
		"PermissionError: [Errno 13] Permission denied: '/tmp/a.out'\n":            true,
		"fork/exec /tmp/go-build1/b001/exe/main: permission denied\n":              true,
		"Error: spawn ./node_modules/.bin/tsc EACCES\n":                            true,
		"ImportError: /workspace/m.so: failed to map segment from shared object\n": true,
		"cat: /etc/shadow: Permission denied\n":                                    false,
		"wrote /tmp/x\nls: cannot open directory '/root': Permission denied\n":     false,
		"sh: 1: ./missing: not found\n":                                            false,
	} {
		if got := blamesNoexec([]byte(printed), []string{"/tmp", "/workspace"}, false); got != want {
			t.Errorf("%q: got %t", printed, got)
		}
	}
}
