package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// engineProxy stands between one gateway and the engine, and can hold up or garble what passes.
type engineProxy struct {
	socket string
	// gate is locked during a stall.
	gate sync.RWMutex
}

// garbleMarker in a guest's output has the proxy spoil the frame that holds it.
const garbleMarker = "garble-this-frame"

func startEngineProxy(t *testing.T) *engineProxy {
	p := &engineProxy{socket: dockerSocketPath(t)}
	listener, err := net.Listen("unix", p.socket)
	gt.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			gateway, err := listener.Accept()
			if err != nil {
				return
			}
			engine, err := net.Dial("unix", strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://"))
			if err != nil {
				_ = gateway.Close()
				continue
			}
			go p.relay(engine, gateway, false)
			go p.relay(gateway, engine, true)
		}
	}()
	return p
}

func (p *engineProxy) relay(to io.WriteCloser, from io.Reader, mayGarble bool) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if at := strings.Index(string(buffer[:n]), garbleMarker); mayGarble && at >= 4 {
			buffer[at-4] = 0xff // the top byte of the frame's length
		}
		p.gate.RLock()
		_, errWrite := to.Write(buffer[:n])
		p.gate.RUnlock()
		if err != nil || errWrite != nil {
			return
		}
	}
}

func (p *engineProxy) stall(d time.Duration) {
	p.gate.Lock()
	time.AfterFunc(d, p.gate.Unlock)
}

func TestSandboxSurvivesAStalledEngine(t *testing.T) {
	t.Parallel()
	proxy := startEngineProxy(t)
	g := gt.Start(t, gt.Options{Config: fmt.Sprintf("engine: {host: %q}\n", "unix://"+proxy.socket)})
	id := createSandbox(t, g.Agent, client.Request{})
	gt.Must(t, g.Agent.PutFile(t.Context(), id, "work", strings.NewReader("kept")))

	quick, endless := shell("cat work"), shell("sleep 999")
	quick.Limits.Timeout, endless.Limits.Timeout = "2s", "200ms"
	proxy.stall(3500 * time.Millisecond)
	var both sync.WaitGroup
	for request, want := range map[*client.Request]string{&quick: "exited", &endless: "timeout"} {
		both.Go(func() {
			if response, err := g.Agent.Exec(t.Context(), id, *request); err != nil || response.Result.Status != want {
				t.Errorf("%q gave %+v, %v; want %s", request.Code, response.Result, err, want)
			}
		})
	}
	both.Wait()
	wantExit(t, mustExec(t, g.Agent, id, shell("cat work")), 0, "kept")
}

func TestSandboxThatTheGatewayEndsSaysWhy(t *testing.T) {
	t.Parallel()
	proxy := startEngineProxy(t)
	g := gt.Start(t, gt.Options{Config: fmt.Sprintf("engine: {host: %q}\n", "unix://"+proxy.socket)})
	id := createSandbox(t, g.Agent, client.Request{})
	if result := mustExec(t, g.Agent, id, shell("printf "+garbleMarker)); result.Status != "failed" || !strings.Contains(result.Detail, "broke the protocol") {
		t.Errorf("got %+v", result)
	}
	outcome := g.Outcome(id)
	if sandbox, err := g.Agent.Sandbox(t.Context(), id); err != nil || sandbox.EndReason != "protocol_error" || outcome != "protocol_error" {
		t.Errorf("got %+v, %v and the outcome %s", sandbox, err, outcome)
	}
}

func TestContractGivesNoVerdictWhenItsSandboxFails(t *testing.T) {
	t.Parallel()
	proxy := startEngineProxy(t)
	g := gt.Start(t, gt.Options{
		Config: fmt.Sprintf("engine: {host: %q}\n", "unix://"+proxy.socket), Files: map[string]string{"policies/data.yaml": contractPatience},
	})
	correct := contractRead(t, contractCandidate) + fmt.Sprintf("print(%q)\n", garbleMarker)
	_, err := g.Agent.Validate(t.Context(), client.ValidationRequest{Contract: "retry-policy", Code: correct})
	gt.Problem(t, err, 503, "validation_inconclusive")
	if records := g.Records(audit.Filter{Kind: audit.KindValidation}); len(records) > 0 {
		t.Errorf("%d verdicts were recorded", len(records))
	}
}
