// Package wire converts the gateway's own types to their JSON forms, which REST and MCP send and the log stores.
package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"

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
	result := client.Result{
		Status: string(ended.Status), Detail: ended.Detail, DurationMS: ended.Duration.Milliseconds(),
		Usage: client.Usage{
			PeakMemoryBytes: ended.PeakMemoryBytes, MemoryLimitBytes: spec.Container.Limits.MemoryBytes + spec.Container.Overhead.MemoryBytes,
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
