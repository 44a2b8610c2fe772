package sandboxes

import (
	"bytes"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	// settingsBytes limits the memory kept for one principal's sandboxes and execs, apart from their output.
	settingsBytes = 32 << 20
	// The limits for all principals together. These are enforced at each [ReapInterval].
	totalSettingsBytes, totalOutputBytes = 2 * settingsBytes, 2 * outputBytes
	// The fixed cost of a sandbox and of an exec.
	sandboxCost = 32 << 10
	execCost    = 2 << 10
	// tokenCost is what each string, number and bracket of a body takes once it is decoded, beside its text.
	tokenCost = 48
)

// Size is how large a stored request is. Make it with [SizeOf].
type Size struct {
	// RequestBytes is the size of its JSON.
	RequestBytes int
	memoryBytes  int
}

// SizeOf estimates the memory that the settings in a JSON body take: as they came, decoded, and once in the gate.
func SizeOf(body []byte) Size {
	size := Size{RequestBytes: len(body), memoryBytes: 3 * len(body)}
	for decoder := jsontext.NewDecoder(bytes.NewBuffer(body)); ; size.memoryBytes += tokenCost {
		if _, err := decoder.ReadToken(); err != nil {
			return size
		}
	}
}

// cost is what a sandbox's principal is charged for it. One with no main program keeps no settings.
func (sb *Sandbox) cost() int {
	if sb.Template == nil {
		return 0
	}
	return sandboxCost + sb.memoryBytes
}

// charge counts memory against the principal until [Tenant.refund]. To make room it evicts the
// oldest stopped sandboxes and execs that are not running. The caller holds no lifecycle lock.
func (t *Tenant) charge(size int) error {
	if t.tryCharge(size) {
		return nil
	}
	// Evict more than is needed, so that the next few calls need not search again.
	t.shrinkSettings(settingsBytes*7/8 - size)
	if t.tryCharge(size) {
		return nil
	}
	return problem.New(http.StatusTooManyRequests, "too_many_settings",
		`the commands, variables and labels of your containers and running execs would take more than %d MiB; remove some, and send large data with "docker cp"`, settingsBytes>>20).Retry(1)
}

// shrinkSettings evicts, oldest first, until the principal is within a size or has nothing left to evict.
func (t *Tenant) shrinkSettings(size int) {
	if t.settingsSize() <= size {
		return
	}
	for _, oldest := range t.evictables() {
		if oldest.evict(); t.settingsSize() <= size {
			return
		}
	}
}

func (t *Tenant) settingsSize() int { return int(t.settings.Load()) }

func (t *Tenant) outputSize() int {
	t.output.mu.Lock()
	defer t.output.mu.Unlock()
	return t.output.size
}

func (t *Tenant) shrinkOutput(size int) {
	t.output.mu.Lock()
	defer t.output.mu.Unlock()
	t.output.shrink(size)
}

// enforceTotals evicts from the principals that use most, until all together fit.
func enforceTotals(tenants []*Tenant) {
	settings := fairShare(tenants, (*Tenant).settingsSize, settingsBytes, totalSettingsBytes)
	output := fairShare(tenants, (*Tenant).outputSize, outputBytes, totalOutputBytes)
	for _, t := range tenants {
		t.shrinkSettings(settings)
		t.shrinkOutput(output)
	}
}

// fairShare lowers share until the principals fit in total, if none of them holds more than it.
func fairShare(tenants []*Tenant, held func(*Tenant) int, share, total int) int {
	for ; ; share = share * 15 / 16 {
		sum := 0
		for _, t := range tenants {
			sum += min(held(t), share)
		}
		if sum <= total {
			return share
		}
	}
}

func (t *Tenant) tryCharge(size int) bool {
	if t.settings.Add(int64(size)) <= settingsBytes {
		return true
	}
	t.refund(size)
	return false
}

func (t *Tenant) refund(size int) { t.settings.Add(-int64(size)) }

// evictable is a stopped sandbox, or an exec that is not running.
type evictable struct {
	lastUsed time.Time
	evict    func()
}

// evictables lists the principal's idle execs, and its stopped sandboxes that have no kept disk, oldest first.
func (t *Tenant) evictables() (all []evictable) {
	for _, sb := range t.stopped() {
		if !sb.seen.hasDisk() {
			all = append(all, evictable{sb.seen.Finished, func() { sb.ifStillStopped(sb.remove) }})
		}
	}
	for _, sb := range append(t.Sandboxes(), t.list(false)...) {
		sb.mu.Lock()
		for _, e := range sb.execs {
			if !e.Running() {
				all = append(all, evictable{e.lastUsed, func() { sb.dropExec(e) }})
			}
		}
		sb.mu.Unlock()
	}
	slices.SortStableFunc(all, func(a, b evictable) int { return a.lastUsed.Compare(b.lastUsed) })
	return all
}
