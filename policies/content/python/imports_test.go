package python

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// statements are valid in a version of Python 3, and each has its modules. Any series of them, a line each, is valid too.
func statements(minorVersion int) map[string]string {
	all := map[string]string{
		"import a":               "a",
		"import a.b as c, d . e": "a.b d.e",
		"from a.b import (c as d,\n # import z\n e,)": "a.b",
		"from . import x; from ... import y":          ". ...",
		"from .a import b; from.import c":             ". .a",
		"from \\\n a \\\n import \\\n b":              "a",
		"if x: import a; import b":                    "a b",
		"class C:import a":                            "a",
		"def f():\n\tyield from x; import a":          "a",
		"raise E from x\nimport a":                    "a",
		"\fimport\fa":                                 "a",
		"import \uFF53ocket, s\u00BAcket, \u00E9":     "socket \u00E9",
		"important = from_ = x.imports = 1":           "",
		"# import z \\\nimport a":                     "a",
		`x = "import z"; y = 'a\'; import z'`:         "",
		`x = r'\\'; import a #'`:                      "a",
		`x = rb'\'; import z #'`:                      "",
		"x = 'a\\\nimport z'":                         "",
		"x = \"\"\"\nimport z\\\"\"\"\n\"\"\"":        "",
		`x = ""; import a; y = ""`:                    "a",
		`x = 1or"{"; import a #"`:                     "a",
		`x = y if"{"else 1.; import a`:                "a",
		`x = f"{{"; import a #"`:                      "a",
		`x = f"{y:'}"; import a #'`:                   "a",
		`x = f"{y:#>{w}.{p}f} {y!r} {y!=1} {y=}"`:     "",
		`x = f"{'}'}{ {1: 2}[1] }"; import a`:         "a",
		`x = f"\N{NUMBER SIGN}{y}"; import a`:         "a",
		`x = rf"\{y}\"; import z #"`:                  "",
		`x = f"{(lambda: 1)()} import z"`:             "",
		"x = re.compile(y); model.eval()":             "",
	}
	if minorVersion >= 12 {
		maps.Copy(all, map[string]string{
			`x = f"{"; import z #"}"`:               "",
			`x = f"{f"{f"{y}"}"}"; import a`:        "a",
			"x = f'{y # }'; import z\n}'; import a": "a",
			`x = f"{"\"".join(y)}"; import a`:       "a",
		})
	}
	if minorVersion >= 14 {
		all[`x = t"{"; import z #"}"; y = Rt'\{y:{w}}'; import a`] = "a"
	}
	return all
}

// program joins some statements, and saves them as one editor or another would.
func program(random *rand.Rand, known map[string]string) (source string, modules []string) {
	all := slices.Sorted(maps.Keys(known))
	var lines []string
	for range 1 + random.IntN(6) {
		line := all[random.IntN(len(all))]
		lines, modules = append(lines, line), append(modules, strings.Fields(known[line])...)
	}
	slices.Sort(modules)
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	source = pick("", "\uFEFF", "# -*- coding: utf-8 -*-\n") + strings.Join(lines, "\n") + pick("", "\n")
	return strings.ReplaceAll(source, "\n", pick("\n", "\r\n", "\r")), slices.Compact(modules)
}

func TestImportsOfAnySeriesOfStatements(t *testing.T) {
	random, known := rand.New(rand.NewPCG(1, 2)), statements(14)
	for range 3000 {
		source, want := program(random, known)
		if got := Scan(source); !slices.Equal(got.Modules, want) || got.Opaque {
			t.Fatalf("%q: got %+v, want %q", source, got, want)
		}
	}
}

func TestNames(t *testing.T) {
	got := Scan("from os import system as s, path\nfrom . import a\nfrom ..b import *\nimport c.d")
	want := Imports{Modules: []string{".", "..b", "c.d", "os"}, Names: []string{"..b.*", ".a", "os.path", "os.system"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func opaqueSources() []string {
	var many strings.Builder
	for i := range maxImports + 1 {
		fmt.Fprintf(&many, "import m%d\n", i)
	}
	return []string{
		"__import__(name)", "import importlib", "from importlib import util", "import runpy as r", "from builtins import exec as e",
		"exec(x)", "f = eval", "compile(x, '', 'exec')", "\uFF45val(x)", "f'{eval(x)}'", "f'{y:{exec(x)}}'", "1if eval(x)else 2",
		"__builtins__", "globals()[x]", "vars()[x]", "getattr(x, '__import__')", "print.__self__", "1j.real.__class__.__subclasses__()",
		"import sys; sys.modules[x]", "import sys as s; m = s.modules", "from sys import modules", "from sys import *",
		"__package__ = 'os'\nfrom . import system", "__name__ = 'os.x'\nfrom . import system",
		"# coding: utf-7\n#+AAo-import socket", "#!/bin/python\n# vim: fileencoding=unicode_escape\n#\\nimport socket", "\r# coding=utf_16",
		"# coding: coding: latin-1", "# coding: latin-1\nx = '\u00E9'",
		"x = 'open", `x = """open`, "x = (", "x = (1 + y", "x = )", "x = f'{y", "x = f'}'", "x = f'{y:{{}}}'", "!pip install x", "x = $y", "x = 1 \\ 2", "x\x00",
		"import 'a'", "import " + strings.Repeat("a", maxNameBytes+1), many.String(),
		strings.Repeat("f'{", maxNesting+1) + "x" + strings.Repeat("}'", maxNesting+1),
	}
}

func TestOpaque(t *testing.T) {
	for _, source := range opaqueSources() {
		if !Scan(source).Opaque {
			t.Errorf("%.80q is not opaque", source)
		}
	}
	for _, source := range []string{
		"", "# coding: latin-1\nimport a", "\n\n# coding: utf-7", "open(f, encoding=name)", "def compile(x): 'exec eval'", "vars(args)",
		"from . import a\nif __name__ == '__main__': pass", "import sys; net.modules()", "code = 1",
	} {
		if Scan(source).Opaque {
			t.Errorf("%q is opaque", source)
		}
	}
}

func FuzzScan(f *testing.F) {
	for source := range statements(14) {
		f.Add(source)
	}
	for _, source := range opaqueSources() {
		f.Add(source[:min(len(source), 200)])
	}
	f.Fuzz(func(t *testing.T, source string) {
		found := Scan(source)
		if !slices.IsSorted(found.Modules) || len(found.Modules)+len(found.Names) > maxImports {
			t.Fatalf("got %+v", found)
		}
		// Source that was read to its end leaves no string or bracket open that could hide what follows.
		if more := Scan(source + "\n\nimport sentinel"); !found.Opaque && !more.Opaque && !slices.Contains(more.Modules, "sentinel") {
			t.Fatalf("an import after %q is missed", source)
		}
	})
}
