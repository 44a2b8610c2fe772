package policies

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

//go:embed pack
var pack embed.FS

// Limits on a site's folder, and on a bundle.
const (
	maxPolicyBytes = 8 << 20
	maxSiteFiles   = 1000
	maxSiteDepth   = 8
)

type fileKind int

const (
	otherFile fileKind = iota
	ruleFile
	ruleTestFile
	settingsFile
	caseFile
)

func kindOf(name string) fileKind {
	name = strings.ToLower(name)
	extension := path.Ext(name)
	test := strings.HasSuffix(strings.TrimSuffix(name, extension), "_test")
	data := extension == ".yaml" || extension == ".yml" || extension == ".json"
	switch {
	case extension == ".rego" && test:
		return ruleTestFile
	case extension == ".rego":
		return ruleFile
	case data && test:
		return caseFile
	case data:
		return settingsFile
	}
	return otherFile
}

// site maps the path of each file in a site's folder to its text.
type site map[string]string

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
		err = (&siteWalker{root: path, visit: add}).walk(".", 0)
	} else {
		var content []byte
		if content, err = readAtMost(path, maxPolicyBytes); err == nil {
			err = add("", content)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), err
}

func readSite(dir string) (site, error) {
	files := site{}
	walker := siteWalker{root: dir, visit: func(name string, content []byte) (err error) {
		if files[name], err = cleanText(content); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}}
	return files, walker.walk(".", 0)
}

// siteWalker follows symbolic links, because skipping a linked rule
// would fail open. It leaves out hidden files, which editors and Git keep there.
type siteWalker struct {
	root         string
	visit        func(name string, content []byte) error
	files, bytes int
}

func (w *siteWalker) walk(dir string, depth int) error {
	if depth > maxSiteDepth {
		return fmt.Errorf("%s: folders are nested more than %d deep; is a symbolic link looping?", dir, maxSiteDepth)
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
		case kindOf(name) != otherFile:
			err = w.read(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *siteWalker) read(name string) error {
	if w.files++; w.files > maxSiteFiles {
		return fmt.Errorf("the policy folder has more than %d rule and data files", maxSiteFiles)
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

// cleanText gives a file the same text, and so its revision the same digest, however it was saved.
func cleanText(content []byte) (string, error) {
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil || !utf8.Valid(content) {
		return "", errors.New("the file is not UTF-8; save it again with that encoding")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content)), nil
}

// names lists the site's files of one kind, in order.
func (s site) names(kind fileKind) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(name string) bool { return kindOf(name) != kind })
}

// assemble returns the files of a revision: the built-in rules, the site's rules, and the merged data.
func (s site) assemble() (map[string]string, error) {
	files, err := builtinFiles(ruleFile)
	if err != nil {
		return nil, err
	}
	if err := s.addRego(files, ruleFile); err != nil {
		return nil, err
	}
	files[dataFile], err = s.settings(files)
	return files, err
}

func (s site) addRego(files map[string]string, kind fileKind) error {
	for _, name := range s.names(kind) {
		// OPA takes only a lower-case extension for Rego.
		inBundle := sitePrefix + strings.TrimSuffix(name, path.Ext(name)) + ".rego"
		if _, taken := files[inBundle]; taken {
			return fmt.Errorf("%s: another file has the same name apart from letter case; rename one", name)
		}
		files[inBundle] = s[name]
	}
	return nil
}

func builtinFiles(kind fileKind) (map[string]string, error) {
	files := map[string]string{}
	err := fs.WalkDir(pack, "pack", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || kindOf(name) != kind {
			return err
		}
		content, err := pack.ReadFile(name)
		files[strings.TrimPrefix(name, "pack/")] = string(content)
		return err
	})
	return files, err
}
