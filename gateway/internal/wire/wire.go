// Package wire converts the gateway's own types to their JSON forms, which REST and MCP send and the log stores.
package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// Encode writes a value as one line of JSON, in one write. It leaves "<", ">" and "&" as they are,
// where [json.Marshal] spends six bytes on each.
func Encode(to io.Writer, value any) error {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Marshal returns what [Encode] writes, without the line break.
func Marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	err := Encode(&text, value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

// convert never returns nil, so that JSON shows an empty list.
func convert[From, To any](items []From, change func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = change(item)
	}
	return converted
}

// Decision converts a decision.
func Decision(d decision.Decision) client.Decision {
	violation := func(v policies.Violation) client.Violation { return client.Violation(v) }
	return client.Decision{
		ID: d.ID, Allow: d.Allow, Policy: d.Policy, Receipt: d.Receipt, Profile: d.Profile, ProfileReason: d.ProfileReason, Image: Image(d.Image),
		Violations: convert(d.Violations, violation), Warnings: convert(d.Warnings, violation), Exceptions: decision.ExceptionIDs(d.Verdict),
		Asks: convert(d.Asks, violation), Approval: d.Approval,
		Fix: convert(d.Fix, func(op policies.PatchOp) client.PatchOp { return client.PatchOp(op) }),
	}
}

// Image converts the name and digests of an image.
func Image(image policies.Image) client.Image {
	converted := client.Image{Repository: image.Repository, Manifest: image.Manifest, Config: image.Config}
	if image.Index != "" {
		converted.Index = new(image.Index)
	}
	return converted
}

// Problem converts a problem, and leaves out its cause.
func Problem(p *problem.Error) client.Problem {
	converted := client.Problem{
		Type: "urn:sallyport:problem:" + p.Code, Title: strings.ToUpper(p.Code[:1]) + strings.ReplaceAll(p.Code[1:], "_", " "),
		Status: p.Status, Code: p.Code, Detail: p.Detail, Field: p.Field, RetryAfter: p.RetryAfter,
	}
	if p.Decision != nil {
		converted.Decision = new(Decision(*p.Decision))
	}
	return converted
}

// Result converts the result of a program that ran under spec, with its output. It leaves out the collected files.
func Result(ended runner.Result, spec runner.Spec, stdout, stderr []byte) client.Result {
	memoryLimit, _ := spec.Container.ProgramsCgroup()
	result := client.Result{
		Status: string(ended.Status), Detail: ended.Detail, DurationMS: ended.Duration.Milliseconds(), Interpreter: string(ended.Interpreter),
		Usage: client.Usage{
			PeakMemoryBytes: ended.PeakMemoryBytes, MemoryLimitBytes: memoryLimit,
			CPUTimeMS: ended.CPUTime.Milliseconds(), CPUTimeLimitMS: spec.Program.Limits.CPUTimeMS,
		},
	}
	result.Stdout, result.StdoutEncoding = client.Encode(stdout)
	result.Stderr, result.StderrEncoding = client.Encode(stderr)
	// These are copies, because a pointer into ended would keep its files in memory for as long as the result.
	if ended.Status == runner.StatusExited {
		result.ExitCode = new(ended.ExitCode)
	}
	if ended.Signal != "" {
		result.Signal = new(ended.Signal)
	}
	return result
}

// Files converts files with their content.
func Files(files []runner.Collected) []client.File {
	return convert(files, func(file runner.Collected) client.File {
		content, encoding := client.Encode(file.Content)
		return client.File{Path: file.Path, Content: content, Encoding: encoding}
	})
}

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

// Stream is what an outcome keeps of one of a program's streams, which had Bytes in all.
type Stream struct {
	Name  string
	Start []byte
	Bytes int64
}

// Streams returns the streamed input and the two outputs.
func (o *Output) Streams() []Stream {
	stream := func(name, text, encoding string, size int64) Stream {
		start, _ := client.Decode(text, encoding) // the gateway encoded it
		return Stream{Name: name, Start: start, Bytes: max(size, int64(len(start)))}
	}
	return []Stream{
		stream(audit.PayloadStdin, o.Stdin, o.StdinEncoding, o.StdinBytes),
		stream(audit.PayloadStdout, o.Stdout, o.StdoutEncoding, o.StdoutBytes),
		stream(audit.PayloadStderr, o.Stderr, o.StderrEncoding, o.StderrBytes),
	}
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

// TextWriter passes a stream on in pieces of at most PieceBytes. It holds back a character that is not yet whole.
type TextWriter struct {
	PieceBytes int
	Deliver    func(piece []byte)

	pending []byte
}

func (w *TextWriter) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	w.pass(WholeCharacters(w.pending))
	return len(p), nil
}

// Flush ends the stream.
func (w *TextWriter) Flush() { w.pass(len(w.pending)) }

func (w *TextWriter) pass(n int) {
	for ready := w.pending[:n]; len(ready) > 0; {
		size := len(ready)
		if size > w.PieceBytes {
			size = WholeCharacters(ready[:w.PieceBytes])
		}
		w.Deliver(ready[:size])
		ready = ready[size:]
	}
	w.pending = bytes.Clone(w.pending[n:])
}
