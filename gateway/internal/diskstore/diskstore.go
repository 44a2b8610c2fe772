// Package diskstore keeps, for each disk that outlives the gateway, what is needed to use it again.
//
// That includes the values of its sandbox's variables, so each file is encrypted. It holds a version
// byte and then the JSON, sealed with AES-256-GCM under the key file's 32 bytes and bound to the disk's id.
package diskstore

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/internal/atomicfile"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	version  = 1
	keyBytes = 32
)

// Store is a folder that one process uses. Calls about different disks may be concurrent.
type Store struct {
	dir     string
	keyFile string

	mu   sync.Mutex
	aead cipher.AEAD
}

// Open does not touch the files.
func Open(dir, keyFile string) *Store { return &Store{dir: dir, keyFile: keyFile} }

// Save creates or replaces a disk's file, durably.
func (s *Store) Save(id string, record any) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	key, err := s.key(true)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(s.dir, id), key.Seal([]byte{version}, nil, text, []byte(id)))
}

// Load reads what was saved.
func (s *Store) Load(id string, record any) error {
	name := filepath.Join(s.dir, id)
	sealed, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	if len(sealed) == 0 || sealed[0] != version {
		return fmt.Errorf("%s is damaged, or from a newer release", name)
	}
	key, err := s.key(false)
	if err != nil {
		return err
	}
	text, err := key.Open(nil, nil, sealed[1:], []byte(id))
	if err != nil {
		return fmt.Errorf("%s is damaged, or was encrypted with another key", name)
	}
	return json.Unmarshal(text, record)
}

// List returns the ids of the disks that have a file, readable or not.
func (s *Store) List() (ids []string, err error) {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if runner.ValidDiskID(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, unlessMissing(err)
}

// Remove deletes a disk's file, if it has one.
func (s *Store) Remove(id string) error {
	if err := os.Remove(filepath.Join(s.dir, id)); err != nil {
		return unlessMissing(err)
	}
	return atomicfile.SyncDir(s.dir)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// key reads the key file. The first save makes it, so that a gateway that keeps no disks writes nothing.
func (s *Store) key(create bool) (cipher.AEAD, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.aead != nil {
		return s.aead, nil
	}
	secret, err := os.ReadFile(s.keyFile)
	if create && errors.Is(err, fs.ErrNotExist) {
		secret = make([]byte, keyBytes)
		_, _ = rand.Read(secret) // it never fails
		err = atomicfile.Write(s.keyFile, secret)
	}
	if err != nil {
		return nil, err
	}
	if len(secret) != keyBytes {
		return nil, fmt.Errorf("%s must hold exactly %d bytes", s.keyFile, keyBytes)
	}
	block, _ := aes.NewCipher(secret) // the size is right
	s.aead, err = cipher.NewGCMWithRandomNonce(block)
	return s.aead, err
}
