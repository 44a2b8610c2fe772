package sandboxes_test

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/diskstore"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// slowDisks is a back end that keeps disks, and a store that takes a while over their records.
type slowDisks struct {
	runner.Backend
	*diskstore.Store
}

func (slowDisks) Provide(context.Context, runner.Image) error         { return nil }
func (slowDisks) ListDisks(context.Context) (map[string]int64, error) { return nil, nil }

func (slowDisks) Start(context.Context, runner.Launch) (runner.Sandbox, error) {
	return newScriptedSandbox(), nil
}

func (d slowDisks) Save(id string, record any) error {
	time.Sleep(50 * time.Millisecond)
	return d.Store.Save(id, record)
}

func TestAnEndIsStoredBeforeAClientLearnsOfIt(t *testing.T) {
	t.Parallel()
	for call, program := range map[string]string{"stop?t=0": "sleep", "kill": "sleep", "wait": "true"} {
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			disks := slowDisks{Store: diskstore.Open(dir+"/disks", dir+"/key")}
			r := newRig(t, func(o *admission.Options) {
				host := o.Host()
				host.UserNamespace, host.DiskLimit = runner.UserNamespacePrivate, runner.DiskOwn
				o.Host, o.KeptDisks = func() policies.Host { return host }, func() []string { return host.Tiers }
				o.Backend, o.Disks, o.Capacity.DiskBytes = disks, disks, func() int64 { return 1 << 40 }
			})
			coder := auth.Principal{Name: "coder", Role: auth.RoleAgent, Labels: map[string]string{"workspace": "true"}}
			for _, step := range [][2]string{{"create?name=box", `{"Image": "any", "Cmd": ["` + program + `"]}`}, {"box/start"}, {"box/" + call}} {
				if status, text := r.callAs(coder, http.MethodPost, "/containers/"+step[0], step[1]); status >= http.StatusMultipleChoices {
					t.Fatalf("%s: %d %s", step[0], status, text)
				}
			}
			var record struct{ Settings []byte }
			var settings struct{ Stopped *struct{} }
			must(t, disks.Load(r.Tenant(coder.Name).Sandboxes()[0].State().Container.Disk.ID, &record))
			must(t, json.Unmarshal(record.Settings, &settings))
			if settings.Stopped == nil {
				t.Errorf("a gateway that crashed now would show it as running: %s", record.Settings)
			}
		})
	}
}
