package contracts

import (
	"crypto/sha256"
	_ "embed" // for the example and the programs
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// ExampleFile is the name under which init installs [Example].
const ExampleFile = "retry-policy.yaml"

// Example is the contract retry-policy.
//
//go:embed retry-policy.yaml
var Example string

// The limits of a folder of contracts.
const (
	maxFileBytes   = 1 << 20
	maxFolderBytes = 8 << 20
)

// Files is a folder of contracts and their data, read at one time.
type Files map[string][]byte

func extension(name string) string { return strings.ToLower(filepath.Ext(name)) }

func isContract(name string) bool { return extension(name) == ".yaml" || extension(name) == ".yml" }

func isData(name string) bool {
	return slices.Contains([]string{".json", ".jsonl", ".ndjson", ".csv", ".tsv"}, extension(name))
}

// Read reads a folder, but not its hidden files or its folders. A missing one has no contracts.
func Read(dir string) (Files, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	files, total := Files{}, 0
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || !isContract(name) && !isData(name) {
			continue
		}
		if files[name], err = readFile(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
		if total += len(files[name]); total > maxFolderBytes {
			return nil, fmt.Errorf("%s holds more than %d MiB of contracts and data", dir, maxFolderBytes>>20)
		}
	}
	return files, nil
}

func readFile(path string) ([]byte, error) {
	// Opening a pipe would wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return textfile.ReadRaw(path, maxFileBytes) // the hash is of the bytes as saved
}

// Hashes maps each file's name to its hash.
func (f Files) Hashes() map[string]string {
	hashes := make(map[string]string, len(f))
	for name, content := range f {
		hashes[name] = hash(content)
	}
	return hashes
}

func hash(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

// Set is the contracts of one folder. It never changes.
type Set struct {
	byName map[string]*contract
}

var contractName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,63}$`)

// Parse parses every contract. Its error names the first error in each broken file, with its line.
func (f Files) Parse() (*Set, error) {
	set := &Set{byName: map[string]*contract{}}
	var problems []error
	for _, file := range slices.Sorted(maps.Keys(f)) {
		var err error
		name := strings.ToLower(strings.TrimSuffix(file, filepath.Ext(file)))
		switch _, taken := set.byName[name]; {
		case !isContract(file):
		case !contractName.MatchString(name):
			err = fmt.Errorf("%q: name a contract's file with letters, digits, dots, dashes and underscores", file)
		case taken:
			err = fmt.Errorf("%s: another file holds the contract %s; keep one", file, name)
		default:
			set.byName[name], err = parseContract(name, file, f)
		}
		problems = append(problems, err)
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return set, nil
}
