package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/runner"
)

// scriptedSandbox dies, and is removed, at the moments that a test chooses. Its programs
// ignore signals, and run until they are killed or it is closed; "true" ends at once.
type scriptedSandbox struct {
	runner.Sandbox
	died, closing, signalled chan struct{}
	// mayClose, if not nil, holds Close back.
	mayClose chan struct{}
	once     sync.Once
}

func newScriptedSandbox() *scriptedSandbox {
	return &scriptedSandbox{died: make(chan struct{}), closing: make(chan struct{}), signalled: make(chan struct{}, 1)}
}

func (s *scriptedSandbox) Run(ctx context.Context, program runner.Program, streams runner.IO) (runner.Result, error) {
	streams.Started()
	for program.Args[0] != "true" {
		select {
		case <-streams.Controls:
			s.signalled <- struct{}{}
		case <-s.closing:
			return runner.Result{Status: runner.StatusFailed}, nil
		case <-ctx.Done():
			return runner.Result{Status: runner.StatusCancelled}, nil
		}
	}
	return runner.Result{Status: runner.StatusExited}, nil
}

func (s *scriptedSandbox) Done() <-chan struct{} { return s.died }

func (s *scriptedSandbox) EndCause() runner.EndCause { return runner.EndDied }

func (s *scriptedSandbox) Close() error {
	s.once.Do(func() { close(s.closing) })
	if s.mayClose != nil {
		<-s.mayClose
	}
	return nil
}

func newScriptedRig(t *testing.T) *rig {
	r := newRig(t)
	r.warm = func() runner.Sandbox { return newScriptedSandbox() }
	return r
}

// callAs returns the status, and the answer's Id or message.
func (r *rig) callAs(who auth.Principal, method, path, body string) (int, string) {
	recorder := httptest.NewRecorder()
	r.answer(echo.New().NewContext(httptest.NewRequest(method, prefix+path, strings.NewReader(body)), recorder), who)
	var answer struct{ ID, Message string }
	_ = json.Unmarshal(recorder.Body.Bytes(), &answer) // some answers have no body
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = nil
	return recorder.Code, answer.ID + answer.Message
}

func (r *rig) mustCall(t *testing.T, method, path, body string) string {
	t.Helper()
	status, text := r.callAs(agent, method, path, body)
	if status >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	return text
}

func (r *rig) run(t *testing.T, name, members string) {
	t.Helper()
	r.mustCall(t, http.MethodPost, "/containers/create?name="+name, `{`+members+`"Image": "any", "Cmd": ["sleep", "600"]}`)
	r.mustCall(t, http.MethodPost, "/containers/"+name+"/start", "")
}

func TestTwoRestartingContainersDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	r := newScriptedRig(t)
	r.run(t, "other", "")
	// With this token the third container fills the quota, so each restart looks for room.
	tight := auth.Principal{Name: agent.Name, Role: agent.Role, Labels: map[string]string{"quota": "one"}}
	mayClose, answers := make(chan struct{}), make(chan string, 2)
	sandboxes := map[string]*scriptedSandbox{"a": newScriptedSandbox(), "b": newScriptedSandbox()}
	for name, sandbox := range sandboxes {
		sandbox.mayClose, r.warm = mayClose, func() runner.Sandbox { return sandbox }
		r.run(t, name, `"HostConfig": {"AutoRemove": true},`)
	}
	for name, sandbox := range sandboxes {
		go func() {
			_, text := r.callAs(tight, http.MethodPost, "/containers/"+name+"/restart?t=-1", "")
			answers <- text
		}()
		<-sandbox.signalled
		close(sandbox.died)
	}
	eventually(t, "both to stop", func() bool { return len(r.space(agent.Name).stopped()) == 2 })
	time.Sleep(100 * time.Millisecond) // for both to begin their start
	close(mayClose)
	for range sandboxes {
		select {
		case text := <-answers:
			if !strings.Contains(text, "quota.containers") {
				t.Errorf("a restart past the quota got %q", text)
			}
		case <-time.After(30 * time.Second):
			t.Fatal("the restarts are deadlocked")
		}
	}
	eventually(t, "both to be removed", func() bool { return len(r.space(agent.Name).list()) == 1 })
}

func TestPrincipalsWithNothingLeftAreForgotten(t *testing.T) {
	t.Parallel()
	r := newScriptedRig(t)
	for i := range 100 {
		r.callAs(auth.Principal{Name: fmt.Sprint("job-", i), Role: auth.RoleAgent}, http.MethodGet, "/_ping", "")
	}
	r.run(t, "box", "")
	wantAfter := func(wait time.Duration, want int) {
		t.Helper()
		r.Now = func() time.Time { return time.Now().Add(wait) }
		if r.Tend(t.Context()); len(r.spaces) != want {
			t.Fatalf("after %v the door knows %d principals, want %d", wait, len(r.spaces), want)
		}
	}
	wantAfter(0, 1)
	r.mustCall(t, http.MethodDelete, "/containers/box?force=1", "")
	wantAfter(time.Hour, 1) // it may still name its image by ID
	wantAfter(26*time.Hour, 0)
}

// largeEnv is a member of about 840 KB.
func largeEnv() string {
	pairs := make([]string, 7)
	for i := range pairs {
		pairs[i] = fmt.Sprintf(`"V%d=%s"`, i, strings.Repeat("x", 120_000))
	}
	return `"Env": [` + strings.Join(pairs, ",") + `],`
}

func TestSettingsOfOnePrincipalAreBounded(t *testing.T) {
	t.Parallel()
	r := newScriptedRig(t)
	r.run(t, "box", "")
	create := func(program string) (int, string) {
		return r.callAs(agent, http.MethodPost, "/containers/box/exec", `{`+largeEnv()+`"Cmd": ["`+program+`"]}`)
	}
	// Execs that are not running give way, and those that are do not.
	const fits = 19
	for i := range 3 + fits {
		status, id := create("cat")
		if status != http.StatusCreated {
			t.Fatalf("exec %d: %d %s", i, status, id)
		}
		if i >= 3 {
			r.mustCall(t, http.MethodPost, "/exec/"+id+"/start", `{"Detach": true}`)
		}
	}
	if status, text := create("cat"); status != http.StatusTooManyRequests || !strings.Contains(text, "more than 32 MiB") {
		t.Errorf("one more exec: %d %s", status, text)
	}
	body := `{` + largeEnv() + `"Image": "any"}`
	if status, text := r.callAs(agent, http.MethodPost, "/containers/create", body); status != http.StatusTooManyRequests {
		t.Errorf("one more container: %d %s", status, text)
	}
	if status, text := r.callAs(auth.Principal{Name: "other", Role: auth.RoleAgent}, http.MethodPost, "/containers/create", body); status != http.StatusCreated {
		t.Errorf("another principal: %d %s", status, text)
	}
	r.mustCall(t, http.MethodDelete, "/containers/box?force=1", "")
	r.mustCall(t, http.MethodPost, "/containers/create", body)
}

func TestAnExecsVariablesGoWhenItCannotRunAnyMore(t *testing.T) {
	t.Parallel()
	r := newScriptedRig(t)
	r.run(t, "box", "")
	create := func() (string, weak.Pointer[byte]) {
		id := r.mustCall(t, http.MethodPost, "/containers/box/exec", `{"Env": ["KEY=`+strings.Repeat("s", 1000)+`"], "Cmd": ["true"]}`)
		e, err := r.space(agent.Name).findExec(id)
		must(t, err)
		return id, weak.Make(unsafe.StringData((*e.env.Load())[0]))
	}
	wantGone := func(id string, value weak.Pointer[byte]) {
		t.Helper()
		eventually(t, "the value to leave memory", func() bool { runtime.GC(); return value.Value() == nil })
		r.mustCall(t, http.MethodGet, "/exec/"+id+"/json", "")
	}
	finished, used := create()
	r.mustCall(t, http.MethodPost, "/exec/"+finished+"/start", `{"Detach": true}`)
	unstarted, unused := create()
	r.mustCall(t, http.MethodPost, "/containers/box/kill", "")
	wantGone(unstarted, unused)
	// While the sandbox lives, the gate needs the value to mask it in later output.
	r.space(agent.Name).list()[0].snapshot().sandbox.Delete()
	wantGone(finished, used)
}

func TestDetachedExecsAreBounded(t *testing.T) {
	t.Parallel()
	r := newScriptedRig(t)
	r.run(t, "box", "")
	start := func() (int, string) {
		id := r.mustCall(t, http.MethodPost, "/containers/box/exec", `{"Cmd": ["cat"]}`)
		return r.callAs(agent, http.MethodPost, "/exec/"+id+"/start", `{"Detach": true}`)
	}
	r.space(agent.Name).execs.Store(maxExecs - 1)
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		if status, text := start(); status != want {
			t.Fatalf("got %d %s, want %d", status, text, want)
		}
	}
	r.mustCall(t, http.MethodPost, "/containers/box/restart?t=0", "")
	eventually(t, "room for another", func() bool { status, _ := start(); return status == http.StatusOK })
}

func TestThoseWhoHoldMostGiveWayWhenAllTogetherHoldTooMuch(t *testing.T) {
	t.Parallel()
	r := newScriptedRig(t)
	hold := func(principal string, logs int) *space {
		s, _ := r.enter(principal)
		for range logs {
			fill(s.output.newBuffer(logBytes, time.Now), 3<<20)
		}
		return s
	}
	modest := hold("modest", 2)
	before, greedy := modest.outputSize(), []*space{hold("a", 12), hold("b", 12), hold("c", 12)}
	r.Tend(t.Context())
	total := modest.outputSize()
	for _, s := range greedy {
		total += s.outputSize()
	}
	if total > totalOutputBytes || total < totalOutputBytes*7/8 || modest.outputSize() != before {
		t.Errorf("%d bytes are kept, and %d of the modest principal's %d", total, modest.outputSize(), before)
	}
}
