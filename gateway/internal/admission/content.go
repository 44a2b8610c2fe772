package admission

import (
	"context"
	"io"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/runner"
)

// Sent returns the bytes from which the request's content is worked out.
func (r *Request) Sent() content.Sent {
	return content.Sent{Code: r.Script, Stdin: r.Stdin, Files: r.Files, Upload: r.uploadContent}
}

// contentReader returns the one of two revisions that reads input.content, or nil if neither does.
func contentReader(active, shadow *policies.Revision) *policies.Revision {
	switch {
	case active.ContentReads().Any:
		return active
	case shadow.ContentReads().Any:
		return shadow
	}
	return nil
}

// readContent puts the request's content into its input, if one of the revisions reads it and it is not there yet.
// The caller holds a commit turn, which bounds how many requests have a copy of their text.
func (g *Gate) readContent(ctx context.Context, r *evaluation, active, shadow *policies.Revision) error {
	reader := contentReader(active, shadow)
	if reader == nil || r.input.Content != nil {
		return nil
	}
	if r.req.upload != nil && r.req.uploadContent == nil {
		// The upload was planned under a policy that did not read it.
		if reader == active {
			return problem.New(http.StatusServiceUnavailable, "policy_changed", "the policy changed while the upload was read; send it again").Retry(1)
		}
		return nil
	}
	// Some text is slow to search, so a principal gets no more cores for this than for parsing, whatever the request's size.
	turn, err := g.computeTurn(ctx, r.who.Name, 0)
	if err != nil {
		return err
	}
	defer turn.Release()
	reader.ReadContent(&r.input, r.req.Sent())
	return ShareOf(ctx).coverContent(content.Size(r.input.Content))
}

// addContent keeps a file of an upload for policy, if policy reads content.
func (p *Plan) addContent(ctx context.Context, entry runner.Entry, data io.Reader) error {
	if p.uploadContent == nil || !entry.Mode.IsRegular() {
		return nil
	}
	if p.uploadContent.Keeps(entry.Size) {
		if err := ShareOf(ctx).ReserveResponse(ctx, entry.Size); err != nil {
			return err
		}
	}
	return p.uploadContent.Add(entry.Path, entry.Size, entry.HardLink, data)
}
