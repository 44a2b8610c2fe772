package wire

import (
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/runner"
)

// Sent is the "files" payload of a decision.
type Sent struct {
	Stdin         string        `json:"stdin"`
	StdinEncoding string        `json:"stdin_encoding"`
	Files         []client.File `json:"files"`
}

// NewSent converts the standard input and files of a request.
func NewSent(stdin []byte, files []runner.Collected) (sent Sent) {
	sent.Stdin, sent.StdinEncoding = client.Encode(stdin)
	if len(files) > 0 {
		sent.Files = Files(files)
	}
	return sent
}

// Output is the "output" payload of an outcome: the result with the start of each
// stream, and the collected files by digest. What it does not hold whole is in chunks.
type Output struct {
	client.Result
	StdoutBytes int64 `json:"stdout_bytes"`
	StderrBytes int64 `json:"stderr_bytes"`
	// Collected lists the first of CollectedCount files, and DownloadBytes is the size of the archive that has them all.
	Collected      []FileDigest `json:"collected,omitempty"`
	CollectedCount int          `json:"collected_count,omitempty"`
	DownloadBytes  int64        `json:"download_bytes,omitempty"`
	// Stdin is the start of an input that was streamed, and so is not in the decision.
	Stdin         string `json:"stdin,omitempty"`
	StdinEncoding string `json:"stdin_encoding,omitempty"`
	StdinBytes    int64  `json:"stdin_bytes,omitempty"`
	// Warm is the decision that started the container ahead of time, if one did.
	Warm string `json:"warm,omitempty"`
}

// SetStdin sets the start and the size of streamed input.
func (o *Output) SetStdin(start []byte, size int64) {
	o.Stdin, o.StdinEncoding = client.Encode(start)
	o.StdinBytes = size
}

// FileDigest describes a file that a caller was given, as it was before masking.
type FileDigest struct {
	Path      string `json:"path"`
	SizeBytes int64  `json:"size_bytes"`
	// SHA256 is empty if a value was masked in the file, since a short one could be guessed from it.
	SHA256 string `json:"sha256"`
}

// WholeCharacters returns the length of data without a last character that is cut short.
func WholeCharacters(data []byte) int {
	for start := len(data) - 1; start >= 0 && start > len(data)-utf8.UTFMax; start-- {
		if utf8.RuneStart(data[start]) {
			if utf8.FullRune(data[start:]) {
				break
			}
			return start
		}
	}
	return len(data)
}
