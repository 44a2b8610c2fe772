package docker

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

// stopSeconds is how long a program has between the stop signal and SIGKILL, unless the client says.
const stopSeconds = 10

var containerName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,254}$`)

const wantName = "want at most 255 letters, digits, dots, hyphens and underscores, with a letter or digit first"

// create never returns 404, which would make a client pull and lose the message.
func (d *door) create(k *call) error {
	name, config, r := strings.TrimPrefix(k.QueryParam("name"), "/"), sandboxes.Config{Body: k.body}, &createRequest{}
	err := k.compute(func() error {
		config.Size = sandboxes.SizeOf(k.body)
		return r.config().decode(k.body)
	})
	if err = cmp.Or(err, d.checkPlatform(k)); err != nil {
		return err
	}
	if name != "" && !containerName.MatchString(name) {
		return problem.Invalid("--name", wantName)
	}
	config.Template, config.Image, config.Tag, config.AutoRemove, config.Terminal = r, k.reference(r.image), tagOf(r.image), r.autoRemove, r.size
	config.NamesWorkspace = strings.Contains(strings.Join(slices.Concat([]string{r.workDir}, r.entrypoint, r.cmd), " "), runner.Workspace)
	sandbox, err := k.tenant.Create(k.ctx, k.who, name, config)
	if err != nil {
		return err
	}
	return rest.Reply(k, http.StatusCreated, object{"Id": sandbox.ID, "Warnings": append(warnings(sandbox.State().Container), r.portWarnings()...)})
}

// DecodeTemplate reads the body of a create call again, for [sandboxes.Service.Restore].
func DecodeTemplate(body []byte) (sandboxes.Template, error) {
	r := &createRequest{}
	return r, r.config().decode(body)
}

func (d *door) checkPlatform(k *call) error {
	own := "linux/" + d.Arch()
	if platform := strings.ToLower(k.QueryParam("platform")); !slices.Contains([]string{"", "linux", own}, platform) {
		return problem.Invalid("--platform", "this gateway runs only %s", own)
	}
	return nil
}

func start(k *call) error {
	if k.QueryParam("checkpoint") != "" {
		return problem.Invalid("--checkpoint", "checkpoints are not supported")
	}
	// Old engines took a second HostConfig here. Only what dockerode repeats from the query may be set.
	if len(k.body) > 0 && !isEmpty(k.body) {
		if err := k.compute(func() error { return fields{"detachKeys": ignored}.decode(k.body) }); err != nil {
			return err
		}
	}
	k.releaseBody()
	if k.sandbox.State().Status == sandboxes.StatusRunning {
		return k.changed(false, nil)
	}
	if ready, err := k.awaitPorts(); !ready {
		return err
	}
	return k.changed(k.sandbox.Start(k.ctx, k.who))
}

// changed responds to a start or a stop, which may have had nothing to do.
func (k *call) changed(changed bool, err error) error {
	if !changed {
		return k.empty(http.StatusNotModified, err)
	}
	return k.empty(http.StatusNoContent, err)
}

func kill(k *call) error {
	signal, err := sandboxes.ParseSignal("--signal", k.QueryParam("signal"), sandboxes.SIGKILL)
	if err != nil {
		return err
	}
	return k.empty(http.StatusNoContent, k.sandbox.Kill(k.ctx, signal))
}

// stopOptions returns the signal and grace period of a stop: the call's, or else the container's.
func (k *call) stopOptions() (signal int, grace time.Duration, err error) {
	r := settingsOf(k.sandbox)
	seconds, err := k.number("t", int(*cmp.Or(r.stopTimeout, new(int32(stopSeconds)))))
	if err == nil {
		signal, err = sandboxes.ParseSignal("--signal", cmp.Or(k.QueryParam("signal"), r.stopSignal), sandboxes.SIGTERM)
	}
	return signal, time.Duration(seconds) * time.Second, err
}

func stop(k *call) error {
	signal, grace, err := k.stopOptions()
	if err != nil {
		return err
	}
	return k.changed(k.sandbox.Stop(k.ctx, signal, grace))
}

func restart(k *call) error {
	signal, grace, err := k.stopOptions()
	if err != nil {
		return err
	}
	k.releaseBody()
	if ready, err := k.awaitPorts(); !ready {
		return err
	}
	return k.empty(http.StatusNoContent, k.sandbox.Restart(k.ctx, k.who, signal, grace))
}

func remove(k *call) error {
	if k.flag("link") {
		return problem.Invalid("--link", "containers have no links")
	}
	return k.empty(http.StatusNoContent, k.sandbox.Remove(k.flag("force")))
}

func rename(k *call) error {
	name := strings.TrimPrefix(k.QueryParam("name"), "/")
	if !containerName.MatchString(name) {
		return problem.Invalid("the new name", wantName)
	}
	return k.empty(http.StatusNoContent, k.sandbox.Rename(name))
}

func resizeContainer(k *call) error { return k.resize(k.sandbox.State().Main) }

func (k *call) resize(p *sandboxes.Process) error {
	rows, rowsErr := k.number("h", -1)
	cols, colsErr := k.number("w", -1)
	if rowsErr != nil || colsErr != nil || min(rows, cols) < 0 || max(rows, cols) > math.MaxUint16 {
		return problem.Invalid("h and w", "want whole numbers from 0 to %d", math.MaxUint16)
	}
	return k.empty(http.StatusOK, p.Resize(sandboxes.TerminalSize{uint16(rows), uint16(cols)}))
}

// wait sends its headers at once: the CLI starts the container only when it has them.
func wait(k *call) error {
	s := k.sandbox.State()
	var until <-chan struct{}
	code := func() int { return *s.Main.ExitCode() }
	switch condition := k.QueryParam("condition"); condition {
	case "", "not-running", "next-exit":
		if until = s.Main.Done(); condition != "next-exit" && s.Status != sandboxes.StatusRunning {
			until, code = nil, func() int { return s.Exit.Code }
		}
	case "removed":
		until, code = k.sandbox.Removed(), func() int { return k.sandbox.State().Exit.Code }
	default:
		return problem.Invalid("condition", "want not-running, next-exit or removed")
	}
	ctx, stream, err := k.openStream(k.ctx, false)
	if err != nil {
		return err
	}
	defer stream.Close()
	response := k.beginResponse("application/json")
	if until != nil {
		select {
		case <-until:
		case <-ctx.Done():
			panic(http.ErrAbortHandler)
		}
	}
	_ = json.NewEncoder(response).Encode(object{"StatusCode": code()}) // it fails only if the client has disconnected
	return nil
}
