package sandboxes_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

func TestTwoRestartingContainersDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(t, "other", "")
	// With this token the third container fills the quota, so each restart looks for room.
	tight := auth.Principal{Name: agent.Name, Role: agent.Role, Labels: map[string]string{"quota": "one"}}
	mayClose, answers := make(chan struct{}), make(chan string, 2)
	scripted := map[string]*scriptedSandbox{"a": newScriptedSandbox(), "b": newScriptedSandbox()}
	for name, sandbox := range scripted {
		sandbox.mayClose, r.next = mayClose, func() runner.Sandbox { return sandbox }
		r.run(t, name, `"HostConfig": {"AutoRemove": true},`)
	}
	for name, sandbox := range scripted {
		go func() {
			_, text := r.callAs(tight, http.MethodPost, "/containers/"+name+"/restart?t=-1", "")
			answers <- text
		}()
		<-sandbox.signalled
		close(sandbox.died)
	}
	eventually(t, "both to stop", func() bool { return r.Tenant(agent.Name).Stopped() == 2 })
	time.Sleep(100 * time.Millisecond) // for both to begin their start
	close(mayClose)
	for range scripted {
		select {
		case text := <-answers:
			if !strings.Contains(text, "quota.containers") {
				t.Errorf("a restart past the quota got %q", text)
			}
		case <-time.After(30 * time.Second):
			t.Fatal("the restarts are deadlocked")
		}
	}
	eventually(t, "both to be removed", func() bool { return len(r.Tenant(agent.Name).Sandboxes()) == 1 })
}

func TestPrincipalsWithNothingLeftAreDropped(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for i := range 100 {
		r.callAs(auth.Principal{Name: fmt.Sprint("job-", i), Role: auth.RoleAgent}, http.MethodGet, "/_ping", "")
	}
	r.run(t, "box", "")
	wantAfter := func(wait time.Duration, want int) {
		t.Helper()
		r.Now = func() time.Time { return time.Now().Add(wait) }
		if r.ReapStopped(t.Context()); r.Tenants() != want {
			t.Fatalf("after %v the service knows %d principals, want %d", wait, r.Tenants(), want)
		}
	}
	wantAfter(0, 1)
	r.mustCall(t, http.MethodDelete, "/containers/box?force=1", "")
	wantAfter(time.Hour, 1) // it may still name its image by ID
	r.Now = func() time.Time { return time.Now().Add(25 * time.Hour) }
	_, err := r.List(t.Context(), agent.Name) // a REST call does not extend the life of Docker's image list
	must(t, err)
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
	r := newRig(t)
	r.run(t, "box", "")
	create := func(program string) (int, string) {
		return r.callAs(agent, http.MethodPost, "/containers/box/exec", `{`+largeEnv()+`"Cmd": ["`+program+`"]}`)
	}
	// Execs that are not running are evicted, and running ones are not.
	const fits = 13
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

func TestAnExecsVariablesAreFreedWhenItCanNoLongerRun(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(t, "box", "")
	who := admission.Caller{Principal: agent, Door: admission.DoorDocker}
	create := func() (*sandboxes.Exec, weak.Pointer[byte]) {
		value := strings.Repeat("s", 1000)
		e, err := r.Tenant(agent.Name).Sandboxes()[0].CreateExec(t.Context(), who, sandboxes.ExecConfig{}, func(*admission.Container) (request.Parsed, error) {
			parsed := request.New()
			err := errors.Join(parsed.SetVariable("KEY", value), parsed.SetCommand([]string{"true"}))
			return parsed, err
		})
		must(t, err)
		return e, weak.Make(unsafe.StringData(value))
	}
	wantGone := func(e *sandboxes.Exec, value weak.Pointer[byte]) {
		t.Helper()
		eventually(t, "the value to leave memory", func() bool { runtime.GC(); return value.Value() == nil })
		_, err := r.Tenant(agent.Name).FindExec(e.ID)
		must(t, err)
	}
	finished, used := create()
	output, err := finished.Start(t.Context(), who, true, sandboxes.TerminalSize{})
	must(t, err)
	output.Close()
	unstarted, unused := create()
	r.mustCall(t, http.MethodPost, "/containers/box/kill", "")
	wantGone(unstarted, unused)
	// While the sandbox lives, the gate needs the value to mask it in later output.
	r.Tenant(agent.Name).Sandboxes()[0].State().Container.Delete()
	wantGone(finished, used)
}

func TestDetachedExecsAreBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(t, "box", "")
	start := func() (int, string) {
		id := r.mustCall(t, http.MethodPost, "/containers/box/exec", `{"Cmd": ["cat"]}`)
		return r.callAs(agent, http.MethodPost, "/exec/"+id+"/start", `{"Detach": true}`)
	}
	r.Tenant(agent.Name).SetRunningExecs(sandboxes.MaxExecs - 1)
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		if status, text := start(); status != want {
			t.Fatalf("got %d %s, want %d", status, text, want)
		}
	}
	r.mustCall(t, http.MethodPost, "/containers/box/restart?t=0", "")
	eventually(t, "room for another", func() bool { status, _ := start(); return status == http.StatusOK })
}

func TestOnePrincipalsCallsAreBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tenant := r.Tenant(agent.Name)
	body, feed := io.Pipe()
	var calls sync.WaitGroup
	for range sandboxes.MaxCalls {
		slow := httptest.NewRequest(http.MethodGet, "/docker/_ping", body)
		slow.ContentLength = 1
		calls.Go(func() { r.serve(agent, httptest.NewRecorder(), slow) })
	}
	eventually(t, "the calls to begin", func() bool { return tenant.Calls() == sandboxes.MaxCalls })
	if status, text := r.callAs(agent, http.MethodGet, "/_ping", ""); status != http.StatusTooManyRequests || !strings.Contains(text, "512 calls in progress") {
		t.Errorf("one more call: %d %s", status, text)
	}
	must(t, feed.Close())
	calls.Wait()
	r.mustCall(t, http.MethodGet, "/_ping", "")
}

func TestEachDoorShowsOnlyItsOwnKindOfSandbox(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(t, "box", "")
	created, err := r.Create(t.Context(), admission.Caller{Principal: agent, Door: admission.DoorREST}, client.Request{})
	must(t, err)
	id, box := created.Sandbox.ID, r.Tenant(agent.Name).Sandboxes()[0]
	if list, err := r.List(t.Context(), agent.Name); err != nil || len(list.Sandboxes) != 1 || list.Sandboxes[0].ID != id {
		t.Errorf("REST lists %+v, %v", list, err)
	}
	if status, text := r.callAs(agent, http.MethodGet, "/containers/"+id+"/json", ""); status != http.StatusNotFound {
		t.Errorf("Docker finds the REST sandbox: %d %s", status, text)
	}
	wantNotFound := func(owner, id string) {
		t.Helper()
		if _, err := r.Inspect(t.Context(), owner, id); !problem.Is(err, "sandbox_not_found") {
			t.Errorf("%s inspects %s: %v", owner, id, err)
		}
	}
	wantNotFound(agent.Name, box.ID)
	wantNotFound(agent.Name, box.State().Container.ID)
	wantNotFound("other", id)
	must(t, r.Delete(t.Context(), agent.Name, id))
	r.mustCall(t, http.MethodDelete, "/containers/box?force=1", "")
	r.Now = func() time.Time { return time.Now().Add(48 * time.Hour) }
	eventually(t, "the tenants to be dropped", func() bool { r.ReapStopped(t.Context()); return r.Tenants() == 0 })
	wantNotFound("other", id)
	if ended, err := r.Inspect(t.Context(), agent.Name, id); err != nil || ended.EndReason != "deleted" {
		t.Errorf("the ended sandbox is %+v, %v", ended, err)
	}
}
