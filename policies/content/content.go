// Package content describes the code, input and files of a request for policy: their text, what
// they import, what they start and which kinds of credential they hold.
//
// It is a second line of defence. What it could not read is marked as unread, and is never shown as empty.
package content

import (
	"slices"

	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/runner"
)

// The limits on what is read of one request. All that fits in a request's body is within the first three.
const (
	MaxItemBytes  = 1 << 20
	MaxTotalBytes = 4 << 20
	// MaxUploadItems bounds the files of an archive that are listed. One more item stands for all the rest.
	MaxUploadItems = 4096
	// These bound the code that is found inside commands and scripts.
	maxInlineItems = 1024
	maxInlineBytes = 2 << 20
	// maxFacts bounds the imports, calls and arguments of all items together.
	maxFacts = 1 << 15
	// maxSecretSteps bounds the search for secrets in all items together.
	maxSecretSteps = 4 << 20
)

// The kinds of [Item].
const (
	KindCode    = "code"
	KindStdin   = "stdin"
	KindFile    = "file"
	KindUpload  = "upload"
	KindCommand = "command"
)

// The reasons for which an [Item] is unread.
const (
	Binary   = "binary"
	TooLarge = "too_large"
	// TooMany is for the item that stands for the files of an archive that are not listed.
	TooMany  = "too_many"
	Streamed = "streamed"
	Computed = "computed"
	// NotRecorded is for bytes that the log does not keep, so that no replay could read them.
	NotRecorded = "not_recorded"
)

// The languages of an [Item].
const (
	Python = "python"
	Shell  = "shell"
)

// Item is one piece of a request's content. A list that is nil was not worked out, and is absent for a rule.
type Item struct {
	Kind   string `json:"kind"`
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256,omitempty"`
	// Text and Command are left out of the log, which has the bytes already. See [Stored].
	Text         *string        `json:"text,omitempty"`
	Unread       bool           `json:"unread"`
	UnreadReason string         `json:"unread_reason,omitempty"`
	Language     string         `json:"language"`
	Imports      []string       `json:"imports,omitzero"`
	FromImports  []string       `json:"from_imports,omitzero"`
	Opaque       bool           `json:"opaque"`
	Command      *shell.Command `json:"command,omitempty"`
	Secrets      []string       `json:"secrets,omitzero"`
}

// Request is what the rest of a policy input says about a request's content.
type Request struct {
	Program runner.Program
	// Uploads are the regular files of a put, in order, and Folder is where it puts them.
	Uploads []runner.File
	Folder  string
	// Aliases are the symbolic links that a put makes, and the move that it is.
	Aliases []Alias
}

// Alias is a new name for a file.
type Alias struct{ Name, Of string }

// Sent is the bytes of a request. What it lacks of those that the [Request] names is unread.
type Sent struct {
	Code  []byte `json:"code,omitempty"`
	Stdin []byte `json:"stdin,omitempty"`
	// Files is indexed by the paths in the request's program.
	Files  map[string][]byte `json:"files,omitempty"`
	Upload *Upload           `json:"upload,omitempty"`
}

// Stored returns the items as the log keeps them.
func Stored(items []Item) []Item {
	items = slices.Clone(items)
	for i := range items {
		items[i].Text, items[i].Command = nil, nil
	}
	return items
}

// Restore undoes [Stored] in place. It returns the indexes of the items whose bytes are not among those sent.
// All else stays as it was recorded, even if this release would find other imports or secrets.
func Restore(items []Item, request Request, sent Sent) (missing []int) {
	type key struct{ kind, path, sha256 string }
	again := map[key]Item{}
	for _, item := range read(request, sent, nil) {
		// The log has a path that is not UTF-8 as JSON spells it.
		again[key{item.Kind, string([]rune(item.Path)), item.SHA256}] = item
	}
	for i, item := range items {
		if item.Unread {
			continue
		}
		same := again[key{item.Kind, string([]rune(item.Path)), item.SHA256}]
		if items[i].Text, items[i].Command = same.Text, same.Command; same.Text == nil {
			missing = append(missing, i)
		}
	}
	return missing
}

// WithUnknownSize returns the items with a size for each whose own cannot be known yet. It does not write to them.
func WithUnknownSize(items []Item, bytes int64) []Item {
	unknown := func(item Item) bool { return item.UnreadReason == Streamed || item.UnreadReason == Computed }
	if !slices.ContainsFunc(items, unknown) {
		return items
	}
	items = slices.Clone(items)
	for i := range items {
		if unknown(items[i]) {
			items[i].Bytes = bytes
		}
	}
	return items
}

// Size estimates the memory that items take beside the bytes that were sent.
func Size(items []Item) (bytes int64) {
	const itemBytes, factBytes = 256, 64
	for i, item := range items {
		bytes += int64(itemBytes + factBytes*item.facts())
		// All code but the first item's was found inside something else, and is a further copy.
		if i > 0 && item.Kind == KindCode && item.Text != nil {
			bytes += item.Bytes
		}
	}
	return bytes
}

func (item *Item) facts() int {
	count := len(item.Imports) + len(item.FromImports)
	if c := item.Command; c != nil {
		count += len(c.Calls) + len(c.Pipelines) + len(c.Redirections)
		for _, call := range c.Calls {
			count += len(call.Args)
		}
	}
	return count
}
