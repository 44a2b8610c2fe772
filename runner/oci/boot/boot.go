// Package boot prepares and keeps the two files from which a virtual machine boots: a distribution's kernel as it
// is, and an initial disk with the guest and the kernel's drivers. A folder holds them under their digests.
package boot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/renameio/v2"

	"github.com/sallyport-dev/sallyport/runner"
)

// recordFile holds the [runner.VM] that is in use.
const recordFile = "vm.json"

// ErrNotPrepared means that the folder has no record.
var ErrNotPrepared = errors.New("no kernel is prepared")

// Load returns the machine that was last saved.
func Load(dir string) (vm runner.VM, err error) {
	name := filepath.Join(dir, recordFile)
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return vm, ErrNotPrepared
	} else if err != nil {
		return vm, err
	}
	if json.Unmarshal(text, &vm) != nil || vm.Check() != nil {
		return runner.VM{}, fmt.Errorf("%s is damaged", name)
	}
	return vm, nil
}

// Save puts a prepared machine in use. Of the other files it keeps only the last machine's, which a running gateway may be about to start.
func Save(dir string, vm runner.VM) error {
	last, _ := Load(dir)                        // without one, there is nothing more to keep
	text, _ := json.MarshalIndent(vm, "", "\t") // plain data encodes
	if err := renameio.WriteFile(filepath.Join(dir, recordFile), append(text, '\n'), 0o600); err != nil {
		return err
	}
	kept := []string{recordFile, fileName(vm.Kernel), fileName(vm.Initrd), fileName(last.Kernel), fileName(last.Initrd)}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains(kept, entry.Name()) && strings.HasPrefix(entry.Name(), fileName("sha256:")) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

func fileName(digest string) string { return strings.Replace(digest, ":", "-", 1) }

func digestOf(content []byte) string {
	digest, _, _ := v1.SHA256(bytes.NewReader(content)) // reading memory cannot fail
	return digest.String()
}

func store(dir string, content []byte) (digest string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	digest = digestOf(content)
	return digest, renameio.WriteFile(filepath.Join(dir, fileName(digest)), content, 0o600)
}

func readVerified(dir, digest string) ([]byte, error) {
	name := filepath.Join(dir, fileName(digest))
	content, err := os.ReadFile(name)
	if err == nil && digestOf(content) != digest {
		return nil, fmt.Errorf("%s has been changed", name)
	}
	return content, err
}

// Verify checks both of a machine's files against their digests.
func Verify(dir string, vm runner.VM) error {
	_, errKernel := readVerified(dir, vm.Kernel)
	_, errInitrd := readVerified(dir, vm.Initrd)
	return errors.Join(errKernel, errInitrd)
}

// Files are a machine's, open and not yet checked.
type Files struct {
	Kernel, Initrd *io.SectionReader
	opened         []*os.File
}

// Open opens a machine's files.
func Open(dir string, vm runner.VM) (*Files, error) {
	if err := vm.Check(); err != nil {
		return nil, err
	}
	f := &Files{}
	var errKernel, errInitrd error
	f.Kernel, errKernel = f.open(filepath.Join(dir, fileName(vm.Kernel)))
	f.Initrd, errInitrd = f.open(filepath.Join(dir, fileName(vm.Initrd)))
	if err := errors.Join(errKernel, errInitrd); err != nil {
		f.Close()
		return nil, fmt.Errorf(`%w; run "sallyport init --kernel PATH" again`, err)
	}
	return f, nil
}

func (f *Files) open(name string) (*io.SectionReader, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	f.opened = append(f.opened, file)
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// Close closes both.
func (f *Files) Close() {
	for _, file := range f.opened {
		_ = file.Close()
	}
}
