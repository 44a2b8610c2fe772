package witness_test

import (
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	cosignature "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/witness"
)

// A real witness is in the end-to-end suite. These are the answers that it cannot be made to give.
func TestOnlyAValidCosignatureOfTheCheckpointIsKept(t *testing.T) {
	private, public, err := note.GenerateKey(rand.Reader, "w")
	otherPrivate, _, otherErr := note.GenerateKey(rand.Reader, "w")
	if err := errors.Join(err, otherErr); err != nil {
		t.Fatal(err)
	}
	cosign := func(key, text string) string {
		signer, _ := cosignature.NewSignerForCosignatureV1(key)
		signed, _ := note.Sign(&note.Note{Text: text}, signer)
		return string(signed[len(text)+1:])
	}
	for name, c := range map[string]struct {
		answer func(text string) string
		kept   bool
	}{
		"nothing":              {func(string) string { return "" }, false},
		"a page":               {func(string) string { return "<html>\n\nOK\n" }, false},
		"another key's":        {func(text string) string { return cosign(otherPrivate, text) }, false},
		"another checkpoint's": {func(text string) string { return cosign(private, strings.Replace(text, "\n1\n", "\n2\n", 1)) }, false},
		"its own after others": {func(text string) string { return "\n" + cosign(otherPrivate, text) + cosign(private, text) }, true},
	} {
		l := lt.Open(t, ledger.Options{})
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = io.WriteString(w, c.answer(strings.Split(string(body), "\n\n")[1]+"\n"))
		}))
		t.Cleanup(server.Close)
		w, err := witness.New(l, server.URL, public, "", slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		refused := w.Update(t.Context())
		status, err := witness.Status(t.Context(), l, []*witness.Witness{w})
		if err != nil || (refused == nil) != c.kept || (status.Unwitnessed == 0) != c.kept || (status.Witnesses[0].Problem == "") != c.kept {
			t.Errorf("%s: got %v, %+v, %v", name, refused, status, err)
		}
		lt.Verify(t, l)
	}
}
