package audit

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/transparency-dev/formats/log"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// ErrInvalid is wrapped by every error which means that a log, a proof or a
// signature does not check out.
var ErrInvalid = errors.New("verification failed")

// Key is the public key of a log. Its name is the log's origin.
type Key struct {
	text     string
	verifier note.Verifier
}

// ParseKey reads a public key in the signed-note format, as in keys/log.pub.
func ParseKey(data []byte) (Key, error) {
	text := strings.TrimSpace(string(normalize(data)))
	if strings.HasPrefix(text, "PRIVATE+KEY+") {
		return Key{}, errors.New("this is the log's private key; use the public one, keys/log.pub")
	}
	verifier, err := note.NewVerifier(text)
	if err != nil {
		return Key{}, errors.New("this is not a log's public key; use a copy of keys/log.pub")
	}
	return Key{text: text, verifier: verifier}, nil
}

// String returns the key as [ParseKey] reads it.
func (k Key) String() string { return k.text }

// Origin names the log that k signs.
func (k Key) Origin() string {
	origin, _, _ := strings.Cut(k.text, "+")
	return origin
}

// Checkpoint is a signed statement of a log's size and root hash.
type Checkpoint struct {
	Origin string
	Size   int64
	Root   [32]byte
	// Note is the whole signed text.
	Note []byte
	// extension is what follows the root in the signed text.
	extension string
}

// ParseCheckpoint reads a C2SP checkpoint. It does not check the signature: [Checkpoint.Verify] does.
func ParseCheckpoint(data []byte) (Checkpoint, error) {
	data = normalize(data)
	var unverified *note.UnverifiedNoteError
	if _, err := note.Open(data, nil); !errors.As(err, &unverified) {
		return Checkpoint{}, errors.New(`this is not a signed checkpoint; "sallyport audit checkpoint" prints one`)
	}
	var body log.Checkpoint
	rest, err := body.Unmarshal([]byte(unverified.Note.Text))
	if err != nil || len(body.Hash) != tlog.HashSize || body.Size == 0 || body.Size >= 1<<60 {
		return Checkpoint{}, errors.New("the checkpoint lacks a valid origin, size or root hash")
	}
	return Checkpoint{Origin: body.Origin, Size: int64(body.Size), Root: [32]byte(body.Hash), Note: data, extension: string(rest)}, nil
}

// Verify checks that key signed c.
func (c Checkpoint) Verify(key Key) error {
	if key.verifier == nil {
		return fmt.Errorf("%w: there is no key to check the checkpoint with", ErrInvalid)
	}
	signed, _, _, err := log.ParseCheckpoint(c.Note, key.Origin(), key.verifier)
	if err != nil || signed.Origin != c.Origin || signed.Size != uint64(c.Size) || !bytes.Equal(signed.Hash, c.Root[:]) {
		return fmt.Errorf("%w: the checkpoint of %q at size %d is not signed by key %s", ErrInvalid, c.Origin, c.Size, key)
	}
	return nil
}

// normalize restores the exact text that was signed, after an editor or a shell has saved it. It decodes
// the text, and removes CRs and spaces at the ends of lines, and blank lines at the start and the end.
func normalize(data []byte) []byte {
	var text []byte
	for line := range bytes.Lines(bytes.TrimSpace(textfile.Decode(data))) {
		text = append(append(text, bytes.TrimRight(line, " \t\r\n")...), '\n')
	}
	return text
}
