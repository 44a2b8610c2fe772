package admission

import (
	"strings"

	"context"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// AssumeContainer returns the container that a create would have started, given its evaluated input. Nothing is behind
// it, so it serves only to build the input of a dry run in it, as a policy's tests do.
func AssumeContainer(owner auth.Principal, create Request, in *policies.Input, settings *config.Live) *Container {
	variables := map[string]secretVariable{}
	for _, name := range in.Spec.Program.Secrets {
		if secret, declared := settings.Secrets[name]; declared {
			variables[secret.Env] = secretVariable{name: name}
		}
	}
	return &Container{
		secretVariables: variables, sentLimit: settings.Egress.Sent,
		ID: "assumed", Owner: owner, Spec: in.Spec, Decision: decision.Decision{Verdict: policies.Verdict{Profile: in.Profile}, Tags: in.Tags},
		image:  &signing.Image{Repository: in.Image.Repository, Index: in.Image.Index, Manifest: in.Image.Manifest},
		limits: create.Facts.Limits, env: create.Env, ctx: context.Background(),
	}
}

// AssumeTransfer is a dry run of a put or a get that would move these entries.
func AssumeTransfer(in *Container, action string, facts policies.Transfer, entries []runner.Entry) Request {
	for _, entry := range entries {
		described := describeEntry(entry)
		if facts.Entries = append(facts.Entries, described); facts.Operation == "" {
			facts.SizeBytes += described.SizeBytes
		}
	}
	return Request{action: action, in: in, transfer: &facts}.DryRun()
}

// AssumeTexts gives each entry of a put from [AssumeTransfer] its text. A file that has a size and no text is unread.
func (r Request) AssumeTexts(texts []string) Request {
	r.uploadContent = &content.Upload{}
	for i, text := range texts {
		switch entry := r.transfer.Entries[i]; {
		case entry.Type != policies.EntryFile:
		case entry.SizeBytes == int64(len(text)):
			_ = r.uploadContent.Add(entry.Path, entry.SizeBytes, "", strings.NewReader(text)) // it has that many bytes
		default:
			r.uploadContent.Files = append(r.uploadContent.Files, content.UploadedFile{Path: entry.Path})
		}
	}
	return r
}
