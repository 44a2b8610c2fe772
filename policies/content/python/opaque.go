package python

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// dynamicImports watches a series of tokens for the usual ways to import without an import statement.
// It cannot find all: Python can reach anything through getattr and a computed string.
type dynamicImports struct {
	found bool
	// "sys" can be given another name, so these two count wherever they stand.
	namesSys, readsModules bool
	// setsPackage says that the source may choose what its relative imports are relative to.
	setsPackage bool
	// previous holds the last two tokens, the latest first.
	previous [2]token
}

func (d *dynamicImports) next(t token) {
	if t.kind == tokenName {
		t.text = identifier(t.text)
	}
	last, before := d.previous[0], d.previous[1]
	switch {
	case t.kind == tokenString:
		d.found = d.found || t.text == "__import__" || t.text == "__builtins__"
	case t.kind == tokenName:
		d.found = d.found || leadsToImporter(t.text) || runsCode(t.text) && !last.is(".") && !last.is("def")
		d.namesSys = d.namesSys || t.text == "sys" || t.text == "_sys"
		d.setsPackage = d.setsPackage || t.text == "__package__"
	case t.is(")"):
		d.found = d.found || last.is("(") && before.is("vars")
	}
	d.readsModules = d.readsModules || last.is("modules") && before.is(".") && !t.is("(")
	d.setsPackage = d.setsPackage || before.is("__name__") && last.is("=") && !t.is("=")
	d.previous = [2]token{t, last}
}

func (d *dynamicImports) possible(in Imports) bool {
	return d.found || d.namesSys && d.readsModules ||
		slices.Contains(in.Names, "sys.modules") || slices.Contains(in.Names, "sys.*") ||
		slices.ContainsFunc(in.Modules, func(name string) bool { return importsByName(name) || d.setsPackage && name[0] == '.' })
}

// runsCode reports whether a built-in function runs text as code, or gives the table that holds those that do.
// An attribute of the same name, as in re.compile, is another thing.
func runsCode(name string) bool {
	switch name {
	case "exec", "eval", "compile", "execfile", "globals", "locals":
		return true
	}
	return false
}

// leadsToImporter reports whether a name, or an attribute of that name, gives access to the import system or the built-in functions.
func leadsToImporter(name string) bool {
	switch name {
	case "__import__", "__builtins__", "builtins", "importlib", "import_module", "meta_path", "__loader__", "__spec__",
		"__globals__", "__subclasses__", "__self__", "f_builtins", "f_globals", "f_locals":
		return true
	}
	return false
}

// importsByName reports whether a module's purpose is to import or run what a string names.
func importsByName(module string) bool {
	switch top, _, _ := strings.Cut(module, "."); top {
	case "importlib", "_frozen_importlib", "_frozen_importlib_external", "imp", "_imp", "zipimport", "pkgutil", "runpy", "pydoc",
		"builtins", "__builtin__", "code", "codeop":
		return true
	}
	return false
}

// readsAsUTF8 reports whether Python sees the characters that the tokenizer saw. A comment in the first two
// lines can name another encoding, and in some, such as UTF-7, plain letters stand for a line break.
func readsAsUTF8(source string) bool {
	rest := source
	for range 2 {
		var line string
		if line, rest, _ = strings.Cut(rest, "\n"); !strings.HasPrefix(strings.TrimLeft(line, " \t\f"), "#") {
			continue
		}
		for {
			var found bool
			if _, line, found = strings.Cut(line, "coding"); !found {
				break
			}
			if name := encodingName(line); name != "" {
				return name == "utf-8" || name == "utf8" || name == "utf-8-sig" || extendsASCII(name) && isASCII(source)
			}
		}
	}
	return true
}

// encodingName returns the name in the text that follows the word "coding", or "".
func encodingName(text string) string {
	if text == "" || text[0] != ':' && text[0] != '=' {
		return ""
	}
	text = strings.TrimLeft(text[1:], " \t")
	after := strings.TrimLeftFunc(text, func(c rune) bool { return c == '-' || c == '.' || c < utf8.RuneSelf && isWordByte(byte(c)) })
	return strings.ReplaceAll(strings.ToLower(text[:len(text)-len(after)]), "_", "-")
}

func extendsASCII(encoding string) bool {
	return slices.Contains([]string{"ascii", "us-ascii", "latin-1", "latin1", "iso-8859-1", "iso-8859-15", "cp1252", "windows-1252"}, encoding)
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return c >= utf8.RuneSelf })
}
