package content

import (
	"path"
	"strings"
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/policies/content/secrets"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/runner"
)

// Reader works out the content of requests. It is safe for concurrent use.
type Reader struct{ secrets *secrets.Finder }

// NewReader costs nothing until its first use.
func NewReader() Reader { return Reader{secrets.NewFinder()} }

// Read lists a request's code, standard input, files and uploads, then the code that is written out inside
// its command and scripts, and last the command itself. The result depends on the arguments alone, and is not nil.
func (r Reader) Read(request Request, sent Sent) []Item { return read(request, sent, r.secrets) }

// part is an item while it is being worked out.
type part struct {
	Item
	// data is what there is of its bytes, even if it is unread.
	data string
	// asPython and asShell say how it has been read already. One file can be given to both.
	asPython, asShell bool
	// written marks a file that the command writes. It is listed only if it turns out to be code.
	written bool
	// started says that a command runs it.
	started bool
}

// reading is the state of one call of [Reader.Read].
type reading struct {
	parts       []*part
	code, stdin *part
	// byName has the files by base name, since a command may change its folder before it runs one.
	byName map[string][]*part
	// runs has the languages in which each base name is run.
	runs       map[string][]shell.Language
	pythonRuns []pythonRun
	// pending has the scripts that are still to be parsed.
	pending []script
	inlined map[shell.Source]bool
	// onlyStored says that no pending script is run by the request. overflowed says that inline code has met its limits.
	onlyStored, overflowed bool
	// These count towards the limits.
	inlineItems, inlineBytes, facts int
}

func read(request Request, sent Sent, finder *secrets.Finder) []Item {
	r := &reading{byName: map[string][]*part{}, runs: map[string][]shell.Language{}, inlined: map[shell.Source]bool{}}
	program := request.Program
	r.addProgram(program, sent)
	r.addUploads(request, sent.Upload)
	r.findCode(request)
	if program.Language == "" && len(program.Args) > 0 {
		line := []byte(commandLine(program.Args))
		r.parts = append(r.parts, newPart(KindCommand, "", int64(len(line)), line))
	}
	items, steps := make([]Item, 0, len(r.parts)), maxSecretSteps
	for _, p := range r.parts {
		if p.written && p.Language == "" {
			continue
		}
		if finder != nil {
			p.findSecrets(finder, &steps)
		}
		items = append(items, p.item())
	}
	return items
}

// newPart describes bytes of a known size. data has another length if they are not at hand.
func newPart(kind, name string, size int64, data []byte) *part {
	p := &part{Item: Item{Kind: kind, Path: name, Bytes: size}}
	if int64(len(data)) != size {
		p.UnreadReason = NotRecorded
		return p
	}
	if p.SHA256, p.data = digestOf(data), string(data); !utf8.ValidString(p.data) || strings.Contains(p.data, "\x00") {
		p.UnreadReason = Binary
	}
	return p
}

func (r *reading) addProgram(program runner.Program, sent Sent) {
	if program.ScriptBytes > 0 {
		r.code = newPart(KindCode, program.Script, program.ScriptBytes, sent.Code)
		r.parts = append(r.parts, r.code)
	}
	// A terminal edits what is typed, so even input that was sent whole may not be what the program reads.
	if program.StdinStreamed || program.TTY {
		r.stdin = &part{Item: Item{Kind: KindStdin, UnreadReason: Streamed}, data: string(sent.Stdin)}
	} else if program.StdinBytes > 0 {
		r.stdin = newPart(KindStdin, "", program.StdinBytes, sent.Stdin)
	}
	if r.stdin != nil {
		r.parts = append(r.parts, r.stdin)
	}
	for _, file := range program.Files {
		name := file.Path
		if !path.IsAbs(name) {
			name = path.Join(runner.Workspace, name)
		}
		r.parts = append(r.parts, newPart(KindFile, name, file.SizeBytes, sent.Files[file.Path]))
	}
}

func (r *reading) addUploads(request Request, upload *Upload) {
	listed := request.Uploads[:min(len(request.Uploads), MaxUploadItems)]
	for i, file := range listed {
		var kept UploadedFile
		if upload != nil && i < len(upload.Files) {
			kept = upload.Files[i]
		}
		p := newPart(KindUpload, file.Path, file.SizeBytes, kept.Data)
		switch {
		case p.UnreadReason == NotRecorded && (kept.SHA256 != "" || file.SizeBytes > MaxItemBytes):
			p.SHA256, p.data, p.UnreadReason = kept.SHA256, string(kept.Shebang), TooLarge
		case upload != nil && upload.NotRecorded:
			p.UnreadReason = NotRecorded
		}
		r.parts = append(r.parts, p)
	}
	if rest := request.Uploads[len(listed):]; len(rest) > 0 {
		p := &part{Item: Item{Kind: KindUpload, Path: request.Folder, UnreadReason: TooMany}}
		for _, file := range rest {
			p.Bytes += file.SizeBytes
		}
		r.parts = append(r.parts, p)
	}
}

// commandLine joins arguments as a person would type them, since that is the form in which the rules for secrets know them.
func commandLine(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; arg == "" || strings.ContainsAny(arg, " \t\n") {
			words[i] = `"` + arg + `"`
		}
	}
	return strings.Join(words, " ")
}

// findSecrets also searches what there is of an unread part, so that one stray byte does not hide a key.
func (p *part) findSecrets(finder *secrets.Finder, steps *int) {
	var complete bool
	if p.Secrets, complete = finder.Find(p.Path, p.data, steps); !complete && p.UnreadReason != Streamed && p.UnreadReason != Computed && p.UnreadReason != TooMany {
		p.UnreadReason = TooLarge
	}
}

// item leaves an unread part no list that a rule could take for a complete one. It keeps the secrets that were found.
func (p *part) item() Item {
	item := p.Item
	if item.Unread = item.UnreadReason != ""; !item.Unread {
		item.Text = new(p.data)
		return item
	}
	item.Opaque, item.Imports, item.FromImports, item.Command = true, nil, nil, nil
	if len(item.Secrets) == 0 {
		item.Secrets = nil
	}
	return item
}
