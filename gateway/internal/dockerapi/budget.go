package dockerapi

import (
	"bytes"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	// settingsBytes bounds what the door keeps of one principal's containers and execs, their output aside.
	settingsBytes = 32 << 20
	// What a container and an exec take, whatever their settings.
	containerCost = 32 << 10
	execCost      = 2 << 10
	// tokenCost is what each string, number and bracket of a body takes once it is decoded, beside its text.
	tokenCost = 48
)

// decodedSize is about how much memory the settings in a body take: once in the door, and once in the gate.
func decodedSize(body []byte) int {
	size := 2 * len(body)
	for decoder := jsontext.NewDecoder(bytes.NewBuffer(body)); ; size += tokenCost {
		if _, err := decoder.ReadToken(); err != nil {
			return size
		}
	}
}

// charge counts memory against the principal until [space.refund]. To make room it forgets
// the oldest stopped containers and execs that are not running. The caller holds no container's turn.
func (s *space) charge(size int) error {
	if s.tryCharge(size) {
		return nil
	}
	for _, record := range s.disposable() {
		// More than is needed, so that the next few calls need not look again.
		if s.settings.Load()+int64(size) <= settingsBytes*7/8 {
			break
		}
		record.forget()
	}
	if s.tryCharge(size) {
		return nil
	}
	return problem.New(http.StatusTooManyRequests, "too_many_settings",
		`the commands, variables and labels of your containers and running execs would take more than %d MiB; remove some, and send large data with "docker cp"`, settingsBytes>>20).Retry(1)
}

func (s *space) tryCharge(size int) bool {
	if s.settings.Add(int64(size)) <= settingsBytes {
		return true
	}
	s.refund(size)
	return false
}

func (s *space) refund(size int) { s.settings.Add(-int64(size)) }

// record is a stopped container, or an exec that is not running.
type record struct {
	lastUsed time.Time
	forget   func()
}

// disposable lists the principal's records, oldest first.
func (s *space) disposable() (all []record) {
	for _, c := range s.stopped() {
		all = append(all, record{c.finished, func() { c.whileStopped(c.remove) }})
	}
	for _, c := range s.list() {
		c.mu.Lock()
		for _, e := range c.execs {
			if !e.running() {
				all = append(all, record{e.lastUsed, func() { c.forgetExec(e) }})
			}
		}
		c.mu.Unlock()
	}
	slices.SortStableFunc(all, func(a, b record) int { return a.lastUsed.Compare(b.lastUsed) })
	return all
}
