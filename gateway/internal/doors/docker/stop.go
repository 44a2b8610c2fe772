package docker

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// stopSeconds is how long a program has between the stop signal and SIGKILL, unless the client says.
const stopSeconds = 10

func kill(k *call) error {
	signal, err := parseSignal("--signal", k.QueryParam("signal"), sigKill)
	if err != nil {
		return err
	}
	s, err := k.container.running()
	if err == nil {
		err = s.main.control(runner.Control{Signal: signal})
	}
	if err == nil && signal == sigKill {
		err = s.main.await(k.ctx)
	}
	if err != nil {
		return err
	}
	return k.NoContent(http.StatusNoContent)
}

func stop(k *call) error {
	switch stopped, err := stopMain(k); {
	case err != nil:
		return err
	case !stopped:
		return k.NoContent(http.StatusNotModified)
	}
	// With --rm the name and the quota are then free by the time that the client hears.
	k.container.autoRemove()
	return k.NoContent(http.StatusNoContent)
}

// stopMain reports false if the container was not running. The kill comes even if the caller leaves.
func stopMain(k *call) (stopped bool, err error) {
	o, seconds := k.container.order, stopSeconds
	if o.stopTimeout != nil {
		seconds = int(*o.stopTimeout)
	}
	if seconds, err = k.number("t", seconds); err != nil {
		return false, err
	}
	signal, _ := parseSignal("", o.stopSignal, sigTerm) // checked at creation
	if signal, err = parseSignal("--signal", k.QueryParam("signal"), signal); err != nil {
		return false, err
	}
	s := k.container.snapshot()
	if s.status != statusRunning {
		return false, nil
	}
	if err := s.main.control(runner.Control{Signal: signal}); err != nil {
		return false, err
	}
	if seconds >= 0 {
		s.main.killAfter(time.Duration(seconds) * time.Second)
	}
	return true, s.main.await(k.ctx)
}

func (d *Door) restart(k *call) error {
	c := k.container
	done := c.count(&c.restarts)
	_, err := stopMain(k)
	if err == nil {
		_, err = d.startMain(k)
	}
	done()
	c.autoRemove()
	if err != nil {
		return err
	}
	return k.NoContent(http.StatusNoContent)
}

func removeContainer(k *call) error {
	c := k.container
	if k.flag("link") {
		return problem.Invalid("--link", "containers have no links")
	}
	if s := c.snapshot(); s.status == statusRunning && k.flag("force") {
		s.main.kill() // a start that holds the turn waits for it
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	if c.snapshot().status == statusRunning && !k.flag("force") {
		return problem.New(http.StatusConflict, "container_running", "cannot remove container %s: it is running; stop it first, or use --force", c.name)
	}
	c.remove()
	return k.NoContent(http.StatusNoContent)
}

func resizeContainer(k *call) error { return k.container.snapshot().main.resize(k) }

// wait sends its headers at once: the CLI starts the container only when it has them.
func (d *Door) wait(k *call) error {
	c := k.container
	s := c.snapshot()
	var until <-chan struct{}
	result := func() exit { return s.main.exit }
	switch condition := k.QueryParam("condition"); condition {
	case "", "not-running", "next-exit":
		if until = s.main.done; condition != "next-exit" && s.status != statusRunning {
			until, result = nil, func() exit { return s.exit }
		}
	case "removed":
		until, result = c.removed, func() exit { return c.snapshot().exit }
	default:
		return problem.Invalid("condition", "want not-running, next-exit or removed")
	}
	ctx, end, err := d.beginStream(k.ctx, k, false)
	if err != nil {
		return err
	}
	defer end()
	response := k.openStream("application/json")
	if until != nil {
		select {
		case <-until:
		case <-ctx.Done():
			panic(http.ErrAbortHandler)
		}
	}
	_ = json.NewEncoder(response).Encode(object{"StatusCode": result().code}) // a client that has left cannot be told
	return nil
}
