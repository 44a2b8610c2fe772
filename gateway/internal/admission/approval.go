package admission

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// decideWithApproval is [Gate.decide], and then acts on a verdict that only asks. If a person has approved the
// request, policy decides again with that approval in its input, so an approval never lifts a denial.
func (g *Gate) decideWithApproval(ctx context.Context, r *evaluation, claim *claim) (settled bool, err error) {
	settled, err = g.decide(ctx, r, claim)
	// Nobody waits for the answer to a request of the gateway's own.
	if err != nil || !r.verdict.Asked() || g.options.Approvals == nil || r.req.preview || strings.HasPrefix(r.who.Name, "system:") {
		return settled, err
	}
	rules := r.verdict.Rules()
	digest, err := g.digest(r, rules)
	if err == nil {
		r.approval, err = g.options.Approvals.Find(ctx, digest)
	}
	switch {
	case err != nil:
		return false, err
	case r.approval == nil && (!r.req.dryRun || r.req.precheck):
		return true, g.openApproval(ctx, r, digest)
	case r.approval == nil || r.approval.State != client.ApprovalApproved:
		return true, nil
	}
	r.input.Approval = &policies.Approval{ID: r.approval.ID, Approver: r.approval.Approver, Rules: r.approval.Rules}
	if settled, err = g.decide(ctx, r, claim); err != nil || !settled || !r.executes() {
		return settled, err
	}
	// A policy that was loaded in between may have given the request another spec.
	if again, err := g.digest(r, rules); err != nil {
		return false, err
	} else if !bytes.Equal(again, digest) {
		return false, ledger.ErrConflict
	}
	r.approval.State, r.approval.UsedBy = client.ApprovalUsed, r.id
	r.changes = append(r.changes, g.options.Approvals.Use(r.approval.ID, r.id))
	return true, nil
}

func (g *Gate) openApproval(ctx context.Context, r *evaluation, digest []byte) error {
	opened, change, err := g.options.Approvals.Open(ctx, approvals.Question{
		Decision: r.id, Digest: digest, Requester: r.who.Principal, Action: r.req.action, Rules: r.verdict.Rules(), Variables: r.callerEnvironment(),
	})
	if err != nil {
		return err
	}
	r.approval, r.changes = &opened, append(r.changes, change)
	upload := r.req.upload
	if upload == nil || upload.digestOnly || r.req.transfer.SizeBytes > approvals.MaxShownUploadBytes {
		return nil
	}
	// The files are read, encoded and compressed.
	if err := ShareOf(ctx).ReserveResponse(ctx, 3*r.req.transfer.SizeBytes); err != nil {
		return err
	}
	return r.req.unpack(ctx, upload.open(), func(_ context.Context, entry runner.Entry, content io.Reader) error {
		if !entry.Mode.IsRegular() || entry.HardLink != "" || entry.Size == 0 {
			return nil
		}
		file := runner.Collected{Path: entry.Path, Content: make([]byte, entry.Size)}
		r.uploaded = append(r.uploaded, file)
		_, err := io.ReadFull(content, file.Content)
		return err
	})
}

// repeatableInput is the whole policy input, less what may differ each time the same request is sent.
func (r *evaluation) repeatableInput() policies.Input {
	in := r.input
	in.Time, in.Usage, in.Host, in.Approval, in.Request.Image = "", policies.Usage{}, policies.Host{}, nil, ""
	in.Content = nil // it is worked out from the request's bytes
	in.Image = policies.Image{Repository: in.Image.Repository, Manifest: in.Image.Manifest, Config: in.Image.Config}
	if c := r.req.in; in.Resume != nil || c != nil && in.Request.Limits.TTLMS == c.limits.TTLMS {
		// The ttl is the sandbox's, and each resume lowers it. A limit that the caller set stays in in.Request.
		limits := &in.Spec.Program.Limits
		if in.Request.Limits.TTLMS, limits.TTLMS, limits.IdleMS = nil, 0, 0; in.Request.Main || in.Request.Background {
			limits.TimeoutMS, limits.CPUTimeMS = 0, 0
		}
	}
	if c := in.Connection; c != nil {
		in.Connection = new(*c)
		in.Connection.Address = ""
	}
	if in.Action == policies.ActionStart || in.Action == policies.ActionConnect {
		in.Sandbox = nil // "docker run", or a run that connects, gets a new container each time
	}
	return in
}

// digest covers all of a request, and the rules that ask about it.
func (g *Gate) digest(r *evaluation, rules []string) ([]byte, error) {
	in := r.repeatableInput()
	facts, err := wire.Marshal([]any{in, rules})
	if err != nil {
		return nil, err
	}
	if r.req.Nonce != "" {
		facts = bytes.ReplaceAll(facts, []byte(r.req.Nonce), []byte{0})
	}
	hash, err := g.options.Approvals.NewDigest()
	if err != nil {
		return nil, err
	}
	// The input has the names of the variables and the files, so each part has one place.
	add := func(part []byte) {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write(part)
	}
	add(facts)
	add(r.req.Script)
	add(r.req.Stdin)
	for _, name := range slices.Sorted(maps.Keys(r.env)) {
		add([]byte(r.env[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(r.req.Files)) {
		add(r.req.Files[name])
	}
	if r.req.upload != nil {
		add([]byte(r.req.upload.sha256))
	}
	if t := in.Transfer; t != nil {
		add([]byte(t.Path + "\x00" + t.To)) // JSON loses the bytes that are not UTF-8
	}
	return hash.Sum(nil), nil
}
