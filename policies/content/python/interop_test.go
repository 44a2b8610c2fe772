//go:build interop

package python

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// parsed is what CPython's ast found in a file.
type parsed struct {
	Path           string
	Invalid        bool
	Modules, Names []string
}

func askAST(t *testing.T, python string, folder ...string) (files []parsed) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), python, append([]string{"testdata/imports.py"}, folder...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	for lines := json.NewDecoder(bytes.NewReader(out)); lines.More(); {
		var file parsed
		if err := lines.Decode(&file); err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return files
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func (p parsed) agrees(found Imports) bool {
	return slices.Equal(found.Modules, p.Modules) && slices.Equal(found.Names, p.Names)
}

func eachPython(t *testing.T, test func(t *testing.T, python string, minorVersion int)) {
	pythons, _ := filepath.Glob(filepath.Join(os.Getenv("PYTHONS"), "*/bin/python3"))
	if len(pythons) == 0 {
		t.Fatal(`set PYTHONS to a folder of Python installations, as "make test-interop" does`)
	}
	for _, python := range append(pythons, "python3.14") {
		out, err := exec.CommandContext(t.Context(), python, "-c", "import sys; print(sys.version_info.minor, end='')").Output()
		minor, _ := strconv.Atoi(string(out))
		if err != nil || minor == 0 {
			t.Fatalf("%s: %q, %v", python, out, err)
		}
		t.Run(fmt.Sprint("3.", minor), func(t *testing.T) {
			t.Parallel()
			test(t, python, minor)
		})
	}
}

func TestInteropImportsOfTheStandardLibrary(t *testing.T) {
	eachPython(t, func(t *testing.T, python string, _ int) {
		compared := 0
		for _, file := range askAST(t, python) {
			if file.Invalid {
				continue
			}
			compared++
			source := read(t, file.Path)
			if found := Scan(source); !file.agrees(found) {
				t.Errorf("%s: got %+v, and ast has %+v", file.Path, found, file)
			}
			if !(&tokenizer{rest: normalized(source), emit: func(token) {}}).code(0) {
				t.Errorf("%s was not read to its end", file.Path)
			}
		}
		if t.Logf("compared %d files", compared); compared < 500 {
			t.Error("that is not the whole library")
		}
	})
}

// Generated programs, most with a few characters changed, reach corners of the grammar that no library has.
func TestInteropImportsOfGeneratedPrograms(t *testing.T) {
	eachPython(t, func(t *testing.T, python string, minorVersion int) {
		const count = 4000
		random, known, dir := rand.New(rand.NewPCG(3, 4)), statements(minorVersion), t.TempDir()
		pieces := strings.Split(`" ' { } {{ }} \ # : ! f r ( ) """ N`+" \n \r", " ")
		for i := range count {
			source, _ := program(random, known)
			for range i % 4 {
				at := random.IntN(len(source) + 1)
				source = source[:at] + pieces[random.IntN(len(pieces))] + source[min(at+random.IntN(2), len(source)):]
			}
			if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%06d.py", i)), []byte(source), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		files := askAST(t, python, dir)
		if len(files) != count {
			t.Fatalf("ast saw %d files", len(files))
		}
		for i, file := range files {
			source, changed := read(t, file.Path), i%4 > 0
			if found := Scan(source); !changed && (file.Invalid || found.Opaque) || !file.Invalid && !found.Opaque && !file.agrees(found) {
				t.Errorf("%q: got %+v, and ast has %+v", source, found, file)
			}
		}
	})
}
