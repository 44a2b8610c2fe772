package admission_test

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

const filePath = "/workspace/file"

// put uploads one file. Its unpacker names the file by calling name.
func (r *rig) put(in *admission.Container, who string, content io.Reader, name func() string) error {
	ctx, principal := r.t.Context(), caller(who).Principal
	upload, err := r.gate.Receive(ctx, principal, in, content, r.gate.TransferLimit(ctx, principal, in))
	if err != nil {
		return err
	}
	defer upload.Close()
	plan, err := r.gate.PlanPut(ctx, principal, in, "/workspace", upload, func(ctx context.Context, content io.Reader, put admission.Sink) error {
		return put(ctx, runner.Entry{Path: name(), Size: upload.Size()}, content)
	})
	if err != nil {
		return err
	}
	return r.transfer(plan, func(ctx context.Context, files *admission.Files) error { return files.Write(ctx) })
}

func sameName() string { return filePath }

func (r *rig) transfer(plan *admission.Plan, move func(context.Context, *admission.Files) error) error {
	defer plan.Close()
	grant, err := r.gate.Require(r.t.Context(), caller("agent"), plan.Request())
	if err != nil {
		return err
	}
	return grant.Transfer(r.t.Context(), plan, move)
}

// get downloads the one file in the workspace, and calls afterPlan before it is admitted.
func (r *rig) get(in *admission.Container, afterPlan func()) (content []byte, err error) {
	plan, err := r.gate.PlanGet(r.t.Context(), caller("agent").Principal, in, "/workspace", admission.ScopeTree)
	must(r.t, err)
	afterPlan()
	err = r.transfer(plan, func(ctx context.Context, files *admission.Files) error {
		return files.Read(ctx, 1, func(_ int64, file io.Reader) (err error) {
			content, err = io.ReadAll(file)
			return err
		})
	})
	return content, err
}

// payload joins the chunks of one payload.
func (r *rig) payload(name string) (data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range r.entries {
		for _, part := range append(entry.Chunks, entry) {
			data = append(data, part.Payloads[name]...)
		}
	}
	return data
}

func TestAnUploadIsRecordedWholeBeforeItIsWritten(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		in, content := r.mustCreate("agent", client.Request{}), strings.Repeat("0123456789", 30_000)
		must(t, r.put(in, "agent", strings.NewReader(content), sameName))
		r.want(t, "decision allow", "chunk", "chunk", "write", "outcome done")
		if recorded := r.payload(audit.PayloadUpload); string(recorded) != content || r.last.files[filePath] != content {
			t.Errorf("of %d bytes, the log has %d and the container %d", len(content), len(recorded), len(r.last.files[filePath]))
		}
	})
}

func TestARefusedUploadWritesNothing(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		in := r.mustCreate("agent", client.Request{})
		wantProblem(t, r.put(in, "other", strings.NewReader("x"), sameName), 404, "sandbox_not_found")
		wantProblem(t, r.put(in, "agent", strings.NewReader("x"), func() string { return "/workspace2/file" }), 400, "path_not_admitted")
		_, err := r.gate.Receive(t.Context(), caller("agent").Principal, in, strings.NewReader("12345"), 4)
		wantProblem(t, err, 413, "transfer_too_large")
		r.want(t)

		// The log fails between the decision and the first chunk.
		grant, plan := r.admitPut(in)
		r.setLogDown(true)
		wantProblem(t, grant.Transfer(t.Context(), plan, func(ctx context.Context, files *admission.Files) error { return files.Write(ctx) }), 503, "log_unavailable")
		r.want(t, "decision allow")
	})
}

func (r *rig) admitPut(in *admission.Container) (*admission.Grant, *admission.Plan) {
	ctx, who := r.t.Context(), caller("agent")
	upload, err := r.gate.Receive(ctx, who.Principal, in, strings.NewReader("x"), 1)
	must(r.t, err)
	r.t.Cleanup(upload.Close)
	plan, err := r.gate.PlanPut(ctx, who.Principal, in, filePath, upload, func(ctx context.Context, content io.Reader, put admission.Sink) error {
		return put(ctx, runner.Entry{Path: filePath, Size: 1}, content)
	})
	must(r.t, err)
	r.t.Cleanup(plan.Close)
	grant, err := r.gate.Require(ctx, who, plan.Request())
	must(r.t, err)
	return grant, plan
}

func TestAGrantMovesOnlyWhatWasPlanned(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		in, names := r.mustCreate("agent", client.Request{}), []string{filePath, "/workspace/other"}
		err := r.put(in, "agent", strings.NewReader("x"), func() (name string) { name, names = names[0], names[1:]; return name })
		if cause := problem.From(err).Cause; cause == nil || !strings.Contains(cause.Error(), "not the next entry that was admitted") {
			t.Errorf("an unpacker that changed its mind got %v", err)
		}
		r.want(t, "decision allow", "chunk", "outcome failed")

		first, _ := r.admitPut(in)
		second, plan := r.admitPut(in)
		defer first.Abandon()
		defer second.Abandon()
		if err := first.Transfer(t.Context(), plan, nil); err == nil || err.Error() != "the grant is for another transfer" {
			t.Errorf("a grant with another's plan got %v", err)
		}
	})
}

func TestADownloadIsRecordedMaskedAndMayNotGrow(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		in := r.mustCreate("agent", client.Request{Env: map[string]string{"KEY": "a-secret-value"}})
		r.last.files[filePath] = "key=a-secret-value;"
		content, err := r.get(in, func() {})
		if recorded := r.payload(audit.PayloadDownload); string(content) != "key=a-secret-value;" || !bytes.Contains(recorded, []byte("key=**************;")) || err != nil {
			t.Errorf("the caller got %q and %v, and the log %q", content, err, bytes.ReplaceAll(recorded, []byte{0}, nil))
		}
		content, err = r.get(in, func() { r.last.files[filePath] += "more" })
		if wantProblem(t, err, 409, "files_changed"); content != nil {
			t.Errorf("the caller got %q", content)
		}
	})
}

func TestASlowUploadKeepsASandboxFromIdlingButNotPastItsTTL(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		in := r.mustCreate("agent", client.Request{})
		idle, ttl := time.Duration(in.Spec.Program.Limits.IdleMS)*time.Millisecond, in.Expires.Sub(in.Created)
		slow := func(delay time.Duration) io.Reader {
			return iofunc.Reader(func(p []byte) (int, error) { time.Sleep(delay); return copy(p, "x"), io.EOF })
		}
		must(t, r.put(in, "agent", slow(idle+time.Second), sameName))
		wantProblem(t, r.put(in, "agent", slow(ttl), sameName), 410, "sandbox_ended")
		r.want(t, "decision allow", "chunk", "write", "outcome done", "outcome expired")

		in = r.mustCreate("agent", client.Request{})
		time.Sleep(idle - time.Second)
		r.want(t)
		time.Sleep(time.Second)
		if r.want(t, "outcome idle"); in.Ended() != admission.EndIdle {
			t.Errorf("an unused sandbox has ended as %q", in.Ended())
		}
	})
}
