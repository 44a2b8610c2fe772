package docker

import (
	"bytes"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

const (
	// settingsBytes bounds what the door keeps of one principal's containers and execs, their output aside.
	settingsBytes = 32 << 20
	// What all principals together may hold. These are enforced at each [TendInterval].
	totalSettingsBytes, totalOutputBytes = 2 * settingsBytes, 2 * outputBytes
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

// commandSize is about how much memory the gate keeps of a parsed command while it runs.
func commandSize(command policies.Command) int {
	size := 2 * tokenCost * (len(command.Calls) + len(command.Redirections) + len(command.Pipelines))
	for _, call := range command.Calls {
		for _, arg := range call.Args {
			size += tokenCost/2 + len(arg)
		}
	}
	return size
}

// charge counts memory against the principal until [space.refund]. To make room it forgets
// the oldest stopped containers and execs that are not running. The caller holds no container's turn.
func (s *space) charge(size int) error {
	if s.tryCharge(size) {
		return nil
	}
	// More than is needed, so that the next few calls need not look again.
	s.shrinkSettings(settingsBytes*7/8 - size)
	if s.tryCharge(size) {
		return nil
	}
	return problem.New(http.StatusTooManyRequests, "too_many_settings",
		`the commands, variables and labels of your containers and running execs would take more than %d MiB; remove some, and send large data with "docker cp"`, settingsBytes>>20).Retry(1)
}

// shrinkSettings forgets records, oldest first, until the principal is within a size or has none left.
func (s *space) shrinkSettings(size int) {
	if s.settingsSize() <= size {
		return
	}
	for _, record := range s.disposable() {
		if record.forget(); s.settingsSize() <= size {
			return
		}
	}
}

func (s *space) settingsSize() int { return int(s.settings.Load()) }

func (s *space) outputSize() int {
	s.output.mu.Lock()
	defer s.output.mu.Unlock()
	return s.output.size
}

func (s *space) shrinkOutput(size int) {
	s.output.mu.Lock()
	defer s.output.mu.Unlock()
	s.output.shrink(size)
}

// enforceTotals takes from the principals that hold most, while all together hold too much.
func enforceTotals(spaces []*space) {
	settings := fairShare(spaces, (*space).settingsSize, settingsBytes, totalSettingsBytes)
	output := fairShare(spaces, (*space).outputSize, outputBytes, totalOutputBytes)
	for _, s := range spaces {
		s.shrinkSettings(settings)
		s.shrinkOutput(output)
	}
}

// fairShare lowers share until the principals fit in total, if none of them holds more than it.
func fairShare(spaces []*space, held func(*space) int, share, total int) int {
	for ; ; share = share * 15 / 16 {
		sum := 0
		for _, s := range spaces {
			sum += min(held(s), share)
		}
		if sum <= total {
			return share
		}
	}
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
