package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func isOption(w word) bool { return strings.HasPrefix(w.text, "-") && w.text != "-" }

// writtenFiles notes the files that a statement writes by a redirection. Their text is
// known only where cat or tee copies a here-document over them.
func (r *scriptWalker) writtenFiles(node *syntax.Stmt, words []word, in scope) {
	copies := in.input().Origin == FromText && len(words) > 0 && !slices.ContainsFunc(words, isOption) &&
		(path.Base(words[0].text) == "tee" || path.Base(words[0].text) == "cat" && len(words) == 1)
	for _, redirect := range node.Redirs {
		if op := redirect.Op.String(); strings.Contains(op, ">") && redirect.Op != syntax.DplOut {
			r.write(r.word(redirect.Word), copies && !strings.Contains(op, ">>"), in)
		}
	}
}

// write notes a file that is written. copies says that it will hold the standard input, and nothing else.
func (r *commandParser) write(file word, copies bool, in scope) {
	source := in.input()
	if !copies || source.Origin == FromFile {
		source = *computed()
	}
	source.File = file.text
	r.addSource(0, source)
}

// copiedFiles notes the files that tee writes, and a file that is given a Python name.
func (r *commandParser) copiedFiles(program string, args []word, in scope) {
	switch program {
	case "tee":
		copies := !slices.ContainsFunc(args, isOption)
		for _, file := range args {
			r.write(file, copies, in)
		}
	case "cp", "mv", "ln", "install":
		const valued = "-S -t -m -o -g --suffix --target-directory --mode --owner --group"
		var files []word
		for args = skipOptions(args, valued); len(args) > 0; args = skipOptions(args[1:], valued) {
			files = append(files, args[0])
		}
		if n := len(files); n > 1 && LanguageOfName(files[n-1].text) == Python {
			r.addSource(Python, fileSource(files[n-2], in))
		}
	}
}
