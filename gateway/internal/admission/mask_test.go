package admission

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// checkMask compares the masker, given text in pieces, with a search for every value at every place.
func checkMask(t *testing.T, text string, values []string, piece int) {
	t.Helper()
	want := []byte(text)
	for _, value := range values {
		for i := range len(text) {
			if len(value) >= minMaskedBytes && strings.HasPrefix(text[i:], value) {
				copy(want[i:], strings.Repeat("*", len(value)))
			}
		}
	}
	var got bytes.Buffer
	w, given := maskWriter{matcher: newMatcher(values), next: &got}, []byte(text)
	for p := range slices.Chunk(given, piece) {
		if n, err := w.Write(p); n != len(p) || err != nil {
			t.Fatalf("wrote %d of %d bytes: %v", n, len(p), err)
		}
	}
	if err := w.flush(); err != nil || !bytes.Equal(got.Bytes(), want) || string(given) != text {
		t.Fatalf("%q in %q, %d bytes at a time:\n got %q\nwant %q\nand the caller's copy is %q: %v", values, text, piece, &got, want, given, err)
	}
}

func TestMaskingFindsEveryValueWhereverItIsSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(length int) string {
		letters := make([]byte, length)
		for i := range letters {
			letters[i] = "aaab"[random.IntN(4)]
		}
		return string(letters)
	}
	for range 3000 {
		values, text := make([]string, random.IntN(5)), word(random.IntN(20))
		for i := range values {
			values[i] = word(6 + random.IntN(12))
			text += values[i][random.IntN(2):] + word(random.IntN(10))
		}
		checkMask(t, text, values, 1+random.IntN(30))
	}
}

func TestMaskingHoldsBackOnlyWhatMayBeAValue(t *testing.T) {
	var got bytes.Buffer
	w := maskWriter{matcher: newMatcher([]string{"secret-value"}), next: &got}
	if _, err := w.Write([]byte("a line\nsecr")); err != nil || got.String() != "a line\n" || w.masked {
		t.Errorf("got %q: %v", &got, err)
	}
}

func FuzzMask(f *testing.F) {
	f.Add("key=12345678\n", "12345678", "345678\nabcdef", uint8(3))
	f.Add("aaaaaaaaaaaab", "aaaaaaaa", "aaaaaaaaab", uint8(0))
	f.Fuzz(func(t *testing.T, text, a, b string, piece uint8) {
		checkMask(t, text+a+text+b, []string{a, b}, int(piece)+1)
	})
}
