package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	// daemonVersion has the SDKs use what is served: stdin and its end, the default user, and raw uploads.
	daemonVersion = "0.5.7"
	// noDomain never resolves. With no domain at all, the SDKs would send code and tokens to E2B's own.
	noDomain = "ports-not-served.invalid"

	codeAlreadyPaused = "already_paused"
)

// The states of a sandbox, as the service and as the SDKs name them.
const (
	stateRunning = "running"
	stateEnded   = "ended"
	statePaused  = "paused"
)

func stateOf(sandbox client.Sandbox) string {
	if sandbox.State == stateRunning {
		return stateRunning
	}
	return statePaused
}

func templateOf(sandbox client.Sandbox) string {
	return cmp.Or(sandbox.Template, sandbox.Image.Repository+"@"+sandbox.Image.Manifest)
}

func describe(sandbox client.Sandbox) object {
	onTimeout := "kill"
	if sandbox.PauseAtExpiry {
		onTimeout = "pause"
	}
	metadata := map[string]string{}
	maps.Copy(metadata, sandbox.Tags)
	return object{
		"sandboxID": sandbox.ID, "clientID": "sallyport", "templateID": templateOf(sandbox), "alias": templateOf(sandbox), "envdVersion": daemonVersion,
		"state": stateOf(sandbox), "metadata": metadata, "startedAt": sandbox.CreatedAt, "endAt": sandbox.ExpiresAt,
		"cpuCount": (sandbox.Millicores + 999) / 1000, "memoryMB": sandbox.MemoryBytes >> 20, "diskSizeMB": sandbox.DiskBytes >> 20,
		"allowInternetAccess": false, "volumeMounts": []object{},
		"network":   object{"allowOut": append([]string{}, sandbox.Egress...), "denyOut": []string{"0.0.0.0/0"}, "allowPublicTraffic": false},
		"lifecycle": object{"onTimeout": onTimeout, "autoResume": sandbox.AutoResume},
	}
}

// replyWithAccess describes one of the caller's sandboxes, with what the SDKs need to call it.
func (d *door) replyWithAccess(k *call, status int, sandbox client.Sandbox) error {
	token, err := d.Tokens.AccessToken(k.who.Principal, sandbox.ID)
	if err != nil {
		return err
	}
	reply := describe(sandbox)
	reply["envdAccessToken"], reply["trafficAccessToken"], reply["domain"] = token, token, cmp.Or(d.Settings.Domain, noDomain)
	return rest.Reply(k.Context, status, reply)
}

// existing describes the call's sandbox, unless that has ended.
func (d *door) existing(k *call) (client.Sandbox, error) {
	sandbox, err := d.Service.Inspect(k.ctx, k.who.Name, k.id)
	if err == nil && sandbox.State == stateEnded {
		err = admission.EndReason(sandbox.EndReason).Problem()
	}
	return sandbox, err
}

func (d *door) inspect(k *call) error {
	sandbox, err := d.existing(k)
	if err != nil {
		return err
	}
	return d.replyWithAccess(k, http.StatusOK, sandbox)
}

func (d *door) health(k *call) error {
	switch sandbox, err := d.existing(k); {
	case err != nil && !notRunning(problem.From(err)):
		return err
	case err != nil || sandbox.State != stateRunning:
		return rest.Reply(k.Context, http.StatusBadGateway, object{"code": http.StatusBadGateway, "message": "the sandbox is not running"})
	}
	return k.NoContent(http.StatusNoContent)
}

func (d *door) kill(k *call) error {
	_, err := d.existing(k)
	if err == nil {
		err = d.Service.Delete(k.ctx, k.who.Name, k.id)
	}
	return k.done(err)
}

// done responds with no content, unless there is an error.
func (k *call) done(err error) error {
	if err != nil {
		return err
	}
	return k.NoContent(http.StatusNoContent)
}

// lifecycleRequest is the body of a connect, a time-out or a pause.
type lifecycleRequest struct {
	Timeout *int64      `json:"timeout"`
	Other   otherFields `json:",inline"`
}

func (r lifecycleRequest) timeout() (time.Duration, error) {
	timeout, err := parseTimeout(r.Timeout)
	return timeout, cmp.Or(err, r.Other.check("", map[string][2]string{"memory": {"copies of a sandbox's memory", filesOnly}}))
}

func (k *call) readTimeout() (time.Duration, error) {
	var body lifecycleRequest
	if err := k.readJSON(&body); err != nil {
		return 0, err
	}
	return body.timeout()
}

func (d *door) connect(k *call) error {
	timeout, err := k.readTimeout()
	if err != nil {
		return err
	}
	sandbox, resumed, err := d.Service.Resume(k.ctx, k.who, k.id, timeout)
	switch {
	case err != nil:
		return err
	case resumed:
		return d.replyWithAccess(k, http.StatusCreated, sandbox)
	}
	return d.replyWithAccess(k, http.StatusOK, sandbox)
}

func (d *door) setTimeout(k *call) error {
	switch timeout, err := k.readTimeout(); {
	case err != nil:
		return err
	case timeout == 0:
		return problem.Invalid("/timeout", "give the seconds after which the sandbox ends")
	default:
		if err := d.findSandbox(k); err != nil {
			return err
		}
		return k.done(d.Service.Renew(k.ctx, k.who, k.id, timeout))
	}
}

func (d *door) pause(k *call) error {
	switch timeout, err := k.readTimeout(); {
	case err != nil:
		return err
	case timeout != 0:
		return errUnknownField("/timeout")
	}
	paused, err := d.Service.Pause(k.ctx, k.who, k.id)
	if err == nil && !paused {
		err = problem.New(http.StatusConflict, codeAlreadyPaused, "the sandbox is paused already")
	}
	return k.done(withWorkspaceAdvice(err))
}

func withWorkspaceAdvice(err error) error {
	if problem.Is(err, "no_disk") {
		return problem.New(http.StatusConflict, "no_disk", "only a workspace has a disk to keep; ask the operator for a token with the label workspace=true")
	}
	return err
}
