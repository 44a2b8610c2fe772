package site

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// Limits on a site's folder, and on a bundle.
const (
	maxPolicyBytes = 8 << 20
	maxFiles       = 1000
	maxDepth       = 8
)

// Files maps the path of each file in a site's folder to its text.
type Files map[string]string

// WithoutTests returns the rules and the data, which are what a gateway loads.
func (f Files) WithoutTests() Files {
	loaded := maps.Clone(f)
	maps.DeleteFunc(loaded, func(name, _ string) bool { return !isLoaded(name) })
	return loaded
}

func isLoaded(name string) bool {
	kind := source.KindOf(name)
	return kind == source.Rule || kind == source.Settings || kind == source.Data
}

// Fingerprint changes whenever the site folder or the bundle file at path does.
// It hashes content, since an edit can keep both the size and the time of a file.
func Fingerprint(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the policy: %w", err)
	}
	sum := sha256.New()
	add := func(name string, content []byte) error {
		fmt.Fprintf(sum, "%q %d\n%s", name, len(content), content)
		return nil
	}
	if info.IsDir() {
		err = (&folderWalker{root: path, visit: add}).walk(".", 0)
	} else {
		var content []byte
		content, err = readAtMost(path, maxPolicyBytes)
		sum.Write(content)
	}
	return hex.EncodeToString(sum.Sum(nil)), err
}

// Read returns the rules, data and tests in a site's folder.
func Read(dir string) (Files, error) {
	files := Files{}
	return files, (&folderWalker{root: dir, visit: files.add}).walk(".", 0)
}

// folderWalker follows symbolic links, because skipping a linked rule
// would fail open. It leaves out hidden files, which editors and Git keep there.
type folderWalker struct {
	root         string
	visit        func(name string, content []byte) error
	files, bytes int
}

func (w *folderWalker) walk(dir string, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("%s: folders are nested more than %d deep; is a symbolic link looping?", dir, maxDepth)
	}
	entries, err := os.ReadDir(filepath.Join(w.root, dir))
	if err != nil {
		return fmt.Errorf("cannot read the policy folder: %w", err)
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		name := path.Join(dir, entry.Name())
		info, err := os.Stat(filepath.Join(w.root, name))
		switch {
		case err != nil:
		case info.IsDir():
			err = w.walk(name, depth+1)
		case source.KindOf(name) != source.Other:
			err = w.read(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *folderWalker) read(name string) error {
	if w.files++; w.files > maxFiles {
		return fmt.Errorf("the policy folder has more than %d rule and data files", maxFiles)
	}
	content, err := readAtMost(filepath.Join(w.root, name), maxPolicyBytes-w.bytes)
	if err != nil {
		return err
	}
	w.bytes += len(content)
	return w.visit(name, content)
}

func readAtMost(name string, limit int) ([]byte, error) {
	if info, err := os.Stat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s takes the policy past its limit of %d MiB", name, maxPolicyBytes>>20)
	}
	return content, err
}

// add gives a file the same text, and so its revision the same digest, however it was saved.
func (f Files) add(name string, content []byte) error {
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil || !utf8.Valid(content) {
		return fmt.Errorf("%s: the file is not UTF-8; save it again with that encoding", name)
	}
	f[name] = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	return nil
}
