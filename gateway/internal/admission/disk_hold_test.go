package admission_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/diskstore"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/runner"
)

// oneDisk is the back end, the log and the tokens of a gate that keeps one disk of the principal "coder".
type oneDisk struct {
	runner.Backend
	admission.Tokens
	since              atomic.Pointer[time.Time]
	removed, storeDown atomic.Bool
}

func (*oneDisk) ListDisks(context.Context) (map[string]int64, error) {
	return map[string]int64{"disk": 1}, nil
}
func (*oneDisk) Changes(context.Context, string, func(runner.Change) error) error { return nil }
func (*oneDisk) Append(context.Context, ledger.Entry) (audit.Receipt, error) {
	return audit.Receipt{}, nil
}

func (d *oneDisk) RemoveDisk(context.Context, string) error {
	d.removed.Store(true)
	return nil
}

func (d *oneDisk) Suspensions(context.Context) ([]auth.Suspension, error) {
	if d.storeDown.Load() {
		return nil, errors.New("the store is down")
	}
	if since := d.since.Load(); since != nil {
		return []auth.Suspension{{Principal: "coder", Since: *since}}, nil
	}
	return nil, nil
}

func TestADisksTTLStopsWhileItsOwnerIsSuspended(t *testing.T) {
	// Each step takes a minute, and the ttl is three and a half. The disk must outlast every step, and not another minute.
	for name, steps := range map[string][]string{
		"never suspended":               {"", "", ""},
		"suspended past the ttl":        {"", "", "suspend", "", "", "", "resume"},
		"suspended twice":               {"", "suspend", "", "resume", "suspend", "", "resume"},
		"restarted while suspended":     {"", "", "suspend", "stop", "", "start", "resume"},
		"suspended with no gateway":     {"", "stop", "suspend", "", "", "start", "resume"},
		"restarted after the resume":    {"suspend", "", "", "", "resume", "stop", "start"},
		"resumed with no gateway":       {"", "", "suspend", "", "", "stop", "resume", "start"},
		"suspended with the store down": {"", "", "down suspend", "", "", "up", "resume"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			synctest.Test(t, func(t *testing.T) {
				d, store := &oneDisk{}, diskstore.Open(dir+"/disks", dir+"/disks.key")
				must(t, store.Save("disk", map[string]any{"owner": auth.Principal{Name: "coder"}, "created": time.Now(), "expires": time.Now().Add(210 * time.Second)}))
				var gate *admission.Gate
				start := func() {
					gate = admission.New(admission.Options{Log: d, Backend: d, Tokens: d, Disks: store, Metrics: metrics.New(), Logger: slog.New(slog.DiscardHandler), Now: time.Now})
					_, err := gate.RestoreDisks(t.Context())
					must(t, err)
				}
				suspend := func() { d.since.Store(new(time.Now())) }
				actions := map[string]func(){
					"": func() {}, "start": start, "stop": func() { gate.Close() }, "suspend": suspend, "resume": func() { d.since.Store(nil) },
					"down suspend": func() { d.storeDown.Store(true); suspend() }, "up": func() { d.storeDown.Store(false) },
				}
				start()
				defer actions["stop"]()
				for i, step := range steps {
					actions[step]()
					if time.Sleep(time.Minute); d.removed.Load() {
						t.Fatalf("the disk was removed in step %d", i)
					}
				}
				if time.Sleep(time.Minute); !d.removed.Load() {
					t.Error("the disk has outlived its ttl")
				}
			})
		})
	}
}
