package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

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
	read := func(refusal error) ([]byte, error) {
		return io.ReadAll(inPieces(ms.scrub(oneMessage(iotest.DataErrReader(inPieces(bytes.NewReader(data), random)), -1), refusal), random))
	}
	if got, err := read(nil); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%q became %q, not %q: %v", data, got, want, err)
	}
	found := ms.find(data)
	got, err := read(io.ErrClosedPipe)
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
			data = append(append(data, text(random.IntN(9))+"\n"[:random.IntN(2)]...), pattern[:min(len(pattern), random.IntN(2*len(pattern)))]...)
		}
		checkScrubber(t, ms, data, random)
	}
}

func FuzzScrubber(f *testing.F) {
	f.Add("abcabcab", []byte("xabcabcabcabx"), uint64(1))
	f.Add("a/b c", []byte(`a\/b c a%2Fb+c YS9iIGM=`), uint64(2))
	f.Fuzz(func(t *testing.T, value string, data []byte, seed uint64) {
		if value != "" && len(value) < 200 && !strings.ContainsFunc(value, unicode.IsControl) {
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
		got, err := io.ReadAll(matchers{newMatcher(value)}.scrub(oneMessage(strings.NewReader(form), -1), nil))
		if err != nil || len(got) != len(form) || bytes.Count(got, []byte("*")) < len(value) {
			t.Errorf("%s became %s: %v", form, got, err)
		}
	}
}

// A program that chose a response's text must not learn, from the pieces in which it arrives, whether that text begins a value.
func TestThePiecesOfAStreamDoNotDependOnTheValue(t *testing.T) {
	const guess = "thekeybeginslikethis"
	for name, wrap := range map[string]func(matchers, io.Reader) io.Reader{
		"a body":     func(ms matchers, r io.Reader) io.Reader { return ms.scrub(oneMessage(r, -1), nil) },
		"frames":     func(ms matchers, r io.Reader) io.Reader { return ms.scrub(webSocketFrames(r), nil) },
		"compressed": func(ms matchers, r io.Reader) io.Reader { return unmetered(ms).checkCompressed(r, "gzip") },
	} {
		for seed := range uint64(50) {
			text := strings.Repeat("junk "+guess[:1+seed%20], 1+int(seed))
			if name == "compressed" {
				text = compress("gzip", text[:len(text)/2]) + compress("gzip", text[len(text)/2:])
			}
			sizes := func(value string) (sizes []int) {
				reader := wrap(matchers{newMatcher(value)}, inPieces(strings.NewReader(text), rand.New(rand.NewPCG(seed, 0))))
				for buffer, err := make([]byte, 4096), error(nil); err == nil; {
					var n int
					n, err = reader.Read(buffer)
					sizes = append(sizes, n)
				}
				return sizes
			}
			same(t, name, sizes("anothervaluealtogether"), sizes(guess+"xx"))
		}
	}
}

func unmetered(ms matchers) *exchange {
	x := &exchange{session: &session{}, meter: &meter{}, scrubbed: ms}
	x.received.left.Store(1 << 30)
	return x
}

// checkMessages requires a stream of messages of the given sizes to be at an end after each of them, and nowhere else.
func checkMessages(t *testing.T, sizes []int, random *rand.Rand) {
	t.Helper()
	for _, grpc := range []bool{true, false} {
		var stream []byte
		ends := map[int]bool{0: true}
		for _, size := range sizes {
			switch {
			case grpc:
				stream = binary.BigEndian.AppendUint32(append(stream, 0), uint32(size))
			case size < 126:
				stream = append(stream, 0x81, byte(size))
			case size < 1<<16:
				stream = binary.BigEndian.AppendUint16(append(stream, 0x81, 126), uint16(size))
			default:
				stream = binary.BigEndian.AppendUint64(append(stream, 0x81, 127), uint64(size))
			}
			stream = append(stream, bytes.Repeat([]byte{byte(size)}, size)...)
			ends[len(stream)] = true
		}
		source := inPieces(bytes.NewReader(stream), random)
		reader := webSocketFrames(source)
		if grpc {
			reader = bodyMessages(source, http.Header{"Content-Type": {"application/grpc+proto"}}, -1)
		}
		for buffer, at := make([]byte, 200), 0; at < len(stream); {
			n, err := reader.Read(buffer)
			if at += n; err != nil || reader.atEnd() != ends[at] {
				t.Fatalf("with the sizes %v, at byte %d: atEnd is %t, %v", sizes, at, reader.atEnd(), err)
			}
		}
	}
}

func TestMessagesEndWhereTheirHeadersSay(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		sizes := make([]int, random.IntN(6))
		for i := range sizes {
			sizes[i] = random.IntN(1 << random.IntN(18))
		}
		checkMessages(t, sizes, random)
	}
}

func FuzzMessages(f *testing.F) {
	f.Add(uint16(0), uint16(125), uint64(1))
	f.Add(uint16(126), uint16(65535), uint64(2))
	f.Fuzz(func(t *testing.T, first, second uint16, seed uint64) {
		checkMessages(t, []int{int(first), int(second), int(first) + int(second)}, rand.New(rand.NewPCG(seed, 0)))
	})
}
