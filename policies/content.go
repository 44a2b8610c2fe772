package policies

import (
	"context"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"

	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
	"github.com/sallyport-dev/sallyport/runner"
)

// ContentReads says what the rules in force read of input.content.
type ContentReads struct {
	// Any is false if the content need not be worked out at all.
	Any bool
	// Text says that they read an item's text or command, which the stored input leaves out.
	Text bool
	// Digests says that they read an item's sha256.
	Digests bool
}

// contentReadsOf looks at the modes of the optional rules, and at what was found when the site's were compiled.
// So a revision from before input.content existed never reads it, even with a rule that walks the whole input.
func contentReadsOf(e *engine) (reads ContentReads, err error) {
	contentRules := ast.MustParseRef("data.sallyport.optional.content")
	for _, module := range e.compiler.Modules {
		if path := module.Package.Path; path.HasPrefix(contentRules) {
			on, err := e.isOn(path)
			if err != nil {
				return reads, err
			}
			reads.Any = reads.Any || on
		}
	}
	siteReads, err := storage.ReadOne(context.Background(), e.store, storage.Path{"config", "site_reads"})
	if storage.IsNotFound(err) {
		return reads, nil
	}
	if packages, isObject := siteReads.(ast.Object); isObject {
		packages.Foreach(func(_, parts *ast.Term) {
			ast.WalkTerms(parts, func(part *ast.Term) bool {
				is := func(name string) bool { return part.Equal(ast.StringTerm(name)) }
				reads.Any, reads.Text, reads.Digests = reads.Any || is(source.ReadsContent), reads.Text || is(source.ReadsText), reads.Digests || is(source.ReadsDigests)
				return false
			})
		})
	}
	return reads, err
}

// ContentReads says what the revision reads of input.content. A nil revision reads none.
func (r *Revision) ContentReads() ContentReads {
	if r == nil {
		return ContentReads{}
	}
	return r.contentReads
}

// ReadContent sets in.Content from the bytes that were sent with the request. Without this, a revision
// that reads content is shown all those bytes as unread.
func (r *Revision) ReadContent(in *Input, sent content.Sent) {
	in.Content = r.content.Read(in.ContentRequest(), sent)
}

// ContentRequest returns what the rest of the input says about its content.
func (in *Input) ContentRequest() content.Request {
	if in.Door == "internal" && strings.HasPrefix(in.Principal.Name, "system:") {
		return content.Request{} // The gateway's own probes hold nothing that a caller sent.
	}
	request := content.Request{Program: in.Request.Program}
	if in.Request.GatewayCode {
		request.Program.ScriptBytes = 0
	}
	switch transfer := in.Transfer; {
	case transfer == nil || in.Action != ActionPut:
	case transfer.Operation == OperationMove:
		request.Aliases = []content.Alias{{Name: transfer.To, Of: transfer.Path}}
	case transfer.Operation == "":
		request.Folder = transfer.Path
		for _, entry := range transfer.Entries {
			switch entry.Type {
			case EntryFile:
				request.Uploads = append(request.Uploads, runner.File{Path: entry.Path, SizeBytes: entry.SizeBytes})
			case EntryLink:
				request.Aliases = append(request.Aliases, content.Alias{Name: entry.Path, Of: entry.Link})
			}
		}
	}
	return request
}

// readsContent reports whether one of these paths below input may lead to the content.
func readsContent(paths []ast.Ref) bool {
	return slices.ContainsFunc(paths, func(path ast.Ref) bool { return len(path) == 0 || path[0].Equal(ast.StringTerm("content")) })
}
