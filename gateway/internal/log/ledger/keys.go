package ledger

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/transparency-dev/formats/log"
	"golang.org/x/mod/sumdb/note"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/atomicfile"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/tree"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// signer is the log's private key.
type signer struct {
	private string
	note    note.Signer
	public  audit.Key
}

func newOrigin() string { return "sallyport/" + strings.ToLower(rand.Text()) }

func newSigner(origin string) (*signer, error) {
	private, _, err := note.GenerateKey(rand.Reader, origin)
	if err != nil {
		return nil, err
	}
	return parseSigner(private)
}

func parseSigner(private string) (s *signer, err error) {
	s = &signer{private: strings.TrimSpace(private)}
	if s.note, err = note.NewSigner(s.private); err != nil {
		return nil, errors.New("this is not a log's private key")
	}
	// NewSigner has checked the form: PRIVATE+KEY+name+hash+base64(algorithm, seed).
	seed, err := base64.StdEncoding.DecodeString(strings.SplitN(s.private, "+", 5)[4])
	if err != nil {
		return nil, err
	}
	public, err := note.NewEd25519VerifierKey(s.note.Name(), ed25519.NewKeyFromSeed(seed[1:]).Public().(ed25519.PublicKey))
	if err != nil {
		return nil, err
	}
	s.public, err = audit.ParseKey([]byte(public))
	return s, err
}

func readSigner(path string) (*signer, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	s, err := parseSigner(string(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// signerOf returns the key in dir that signed the checkpoint. The next key is
// read first, because a rotation may be renaming it.
func signerOf(dir string, c audit.Checkpoint) (*signer, error) {
	if s, err := readSigner(filepath.Join(dir, nextKeyFile)); err == nil && c.Verify(s.public) == nil {
		return s, nil
	}
	s, err := readSigner(filepath.Join(dir, privateKeyFile))
	if err != nil {
		return nil, fmt.Errorf("cannot read the log's key, which every folder of one log must hold: %w", err)
	}
	if c.Verify(s.public) != nil {
		return nil, fmt.Errorf(`%w: its checkpoint is not signed by %s; put the right database or key back, or run "sallyport audit restore"`, ErrForked, privateKeyFile)
	}
	return s, nil
}

// install makes s the key of the folder, unless it is already. In a folder that
// is in use, call it under the database's lock with the key that signed the latest checkpoint.
func (s *signer) install(dir string) error {
	for _, file := range [][2]string{{privateKeyFile, s.private}, {PublicKeyFile, s.public.String()}} {
		path, text := filepath.Join(dir, file[0]), file[1]+"\n"
		if old, err := os.ReadFile(path); err == nil && string(old) == text {
			continue
		}
		if err := atomicfile.Write(path, []byte(text)); err != nil {
			return err
		}
	}
	if err := os.Remove(filepath.Join(dir, nextKeyFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// stage saves s as the next key, before anything that it signs is committed.
func (s *signer) stage(dir string) error {
	return atomicfile.Write(filepath.Join(dir, nextKeyFile), []byte(s.private+"\n"))
}

// sign returns the checkpoint of a tree, with any extension lines.
func (s *signer) sign(edge tree.Edge, extension string) ([]byte, error) {
	root := edge.Root()
	body := log.Checkpoint{Origin: s.note.Name(), Size: uint64(edge.Size()), Hash: root[:]}
	return note.Sign(&note.Note{Text: string(body.Marshal()) + extension}, s.note)
}

// DeriveSecret returns bytes that every holder of the log's key, and nobody else, gets for this purpose.
func (l *Ledger) DeriveSecret(purpose string, size int) ([]byte, error) {
	return hkdf.Key(sha256.New, []byte(l.head.Load().key.private), nil, "sallyport "+purpose, size)
}
