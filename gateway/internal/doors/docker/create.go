package docker

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/signing"
)

// create never answers 404, which would make a client pull and lose the message.
func (d *Door) create(k *call) error {
	c := &container{
		id: newID(), space: k.space, bodyBytes: len(k.body),
		output: k.space.output.newBuffer(logBytes, d.Now), removed: make(chan struct{}),
	}
	err := k.compute(func() (err error) {
		c.order, err = decodeOrder(k.body)
		c.size = containerCost + decodedSize(k.body)
		return err
	})
	if err = cmp.Or(err, d.checkPlatform(k)); err != nil {
		return err
	}
	c.name = cmp.Or(strings.TrimPrefix(k.QueryParam("name"), "/"), "sandbox_"+c.id[:12])
	if err := k.space.reserve(c); err != nil {
		return err
	}
	d.makeRoom(k)
	sandbox, asked, err := d.openSandbox(k, c.order, c.order.image)
	if err != nil {
		k.space.drop(c)
		return err
	}
	c.created, c.state = d.Now(), state{status: statusCreated, sandbox: sandbox, main: k.space.newProcess(context.Background())}
	k.space.add(c)
	return rest.Reply(k, http.StatusCreated, object{"Id": c.id, "Warnings": warnings(asked, sandbox)})
}

// openSandbox has an order admitted and its sandbox started. It also returns what was asked for.
func (d *Door) openSandbox(k *call, o *order, image string) (*admission.Container, policies.Request, error) {
	var parsed request.Request
	err := k.compute(func() (err error) {
		parsed, err = o.translate(d.Parser)
		return err
	})
	if err != nil {
		return nil, policies.Request{}, err
	}
	parsed.Facts.Image = k.reference(image)
	req := admission.Request{Request: parsed, Action: policies.ActionCreate}
	req.FromImage = func(r *request.Request, image signing.Settings) error {
		return k.compute(func() error { return o.complete(r, image) })
	}
	if req.Facts.NoWorkspace, err = d.workspaceTaken(k, o, req); err != nil {
		return nil, parsed.Facts, err
	}
	_, grant, err := d.admit(k.ctx, k.who, req)
	if err != nil {
		return nil, parsed.Facts, err
	}
	sandbox, err := grant.Create(k.ctx, nil)
	if err == nil {
		k.space.remember(image, pinned(sandbox.Decision.Image), sandbox.Decision.Image.Config)
	}
	return sandbox, parsed.Facts, err
}

func (d *Door) checkPlatform(k *call) error {
	own := "linux/" + d.Arch()
	if platform := strings.ToLower(k.QueryParam("platform")); !slices.Contains([]string{"", "linux", own}, platform) {
		return problem.Invalid("--platform", "this gateway runs only %s", own)
	}
	return nil
}
