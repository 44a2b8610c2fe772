package admission

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

const (
	// meterInterval is how often the CPU time of a container with a budget is read, and spending is exchanged with the store.
	meterInterval = 500 * time.Millisecond
	// A reading may take readingTimeout, or lastReadingTimeout if the container's removal waits for it.
	readingTimeout     = 2 * time.Second
	lastReadingTimeout = 250 * time.Millisecond
	// maxUnmeasured is how long readings may fail before the container is charged its whole CPU share for that time.
	maxUnmeasured = 4 * time.Second
	// cpuGrace is what a sandbox that has processes may still use after its budget is spent. It lets an idle one keep its files.
	cpuGrace = time.Second
	// maxUnsavedEgress is how many bytes may pass before traffic waits for them to be stored.
	maxUnsavedEgress = 4 << 20
)

// meter counts what one container uses against its owner's budgets.
type meter struct {
	// polling is set while the periodic reading is in progress.
	polling atomic.Bool

	mu      sync.Mutex
	budgets budgets
	cpu     cpuCount
	// programs has a function that stops each running program.
	programs map[*context.CancelCauseFunc]struct{}
	// egressWaivedUntil spares policy a question for each write while a mode or an exception lets bytes pass.
	egressWaivedUntil time.Time
}

// cpuCount follows the kernel's counter for the whole container, which misses no process.
type cpuCount struct {
	// base is the reading before which nothing is charged. hasBase is false until there is one.
	base    time.Duration
	hasBase bool
	// charged covers the time up to chargedAt, which is zero until counting begins.
	charged   time.Duration
	chargedAt time.Time
	// graceFrom is what had been charged when the budget was found spent, or nil while it is not.
	graceFrom *time.Duration
}

// overBudgetError is the cause with which a program is stopped.
type overBudgetError string

func (e overBudgetError) Error() string { return string(e) }

// budgets returns those of the owner under the policy in force. If policy fails, the last ones stay.
func (c *Container) budgets() budgets {
	m := &c.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if revision, shadow := c.gate.options.Policy(); revision != m.budgets.revision || shadow != m.budgets.shadow {
		if b, err := c.gate.budgetsOf(context.Background(), c.Owner); err == nil {
			if m.budgets = b; len(b.list) == 0 {
				m.cpu = cpuCount{}
			}
		}
	}
	return m.budgets
}

// startMeter takes the first reading of a container that has a budget, so that its start is not charged.
// If that fails for a new container, all its CPU time is.
func (c *Container) startMeter(isNew bool) {
	if len(c.budgets().list) == 0 {
		return
	}
	c.meter.mu.Lock()
	started := !c.meter.cpu.chargedAt.IsZero()
	c.meter.mu.Unlock()
	if !started {
		c.countCPU(readingTimeout, false)
		c.meter.mu.Lock()
		defer c.meter.mu.Unlock()
		c.meter.cpu.hasBase = c.meter.cpu.hasBase || isNew
	}
}

// countCPU charges what the container has used since the last reading, and reports whether it may have processes.
// Time that cannot be measured is charged at the container's whole CPU share: at once if this is the last reading.
func (c *Container) countCPU(timeout time.Duration, last bool) (hasProcesses bool) {
	b := c.budgets()
	if len(b.list) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	began := c.gate.options.Now()
	stats, err := c.sandbox.Stats(ctx)
	now, cpu := c.gate.options.Now(), &c.meter.cpu
	c.meter.mu.Lock()
	defer c.meter.mu.Unlock()
	if cpu.chargedAt.IsZero() {
		cpu.chargedAt = began
	}
	before := cpu.charged
	switch unmeasured := now.Sub(cpu.chargedAt); {
	case err == nil && stats.CPUTime > 0:
		if !cpu.hasBase {
			cpu.base, cpu.hasBase = stats.CPUTime-cpu.charged, true
		}
		cpu.charged, cpu.chargedAt = max(cpu.charged, stats.CPUTime-cpu.base), now
	case last || unmeasured >= maxUnmeasured:
		cpu.charged, cpu.chargedAt = cpu.charged+unmeasured/1000*time.Duration(c.Spec.Container.Limits.Millicores), now
	}
	c.gate.spending.add(b, store.Spent{CPUTimeMS: cpu.charged.Milliseconds() - before.Milliseconds()}, now)
	return err != nil || stats.Processes > 0
}

// meterContainers counts the CPU time of each container that has a budget. None of them can delay another.
func (g *Gate) meterContainers() {
	for _, c := range g.listContainers() {
		if len(c.budgets().list) > 0 && c.Ended() == "" {
			g.work.Go(c.pollCPU)
		}
	}
}

// pollCPU stops the container's programs once a budget of CPU time is used up, and ends the container if something in it goes on.
func (c *Container) pollCPU() {
	m, hasProcesses := &c.meter, false
	if m.polling.CompareAndSwap(false, true) {
		hasProcesses = c.countCPU(readingTimeout, false)
		m.polling.Store(false)
	}
	denial := c.overBudget(c.budgets(), policies.ActionExec, policies.RuleBudgetCPUTime, c.gate.options.Now())
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case denial == "":
		m.cpu.graceFrom = nil
		return
	case m.cpu.graceFrom == nil:
		m.cpu.graceFrom = new(m.cpu.charged)
	case hasProcesses && m.cpu.charged-*m.cpu.graceFrom > cpuGrace:
		c.end(EndBudgetSpent)
	}
	for stop := range m.programs {
		(*stop)(overBudgetError(denial))
	}
}

// track has stop called if the budget is used up before untrack is.
func (m *meter) track(stop context.CancelCauseFunc) (untrack func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.programs == nil {
		m.programs = map[*context.CancelCauseFunc]struct{}{}
	}
	m.programs[&stop] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.programs, &stop)
	}
}

// overBudget returns the message with which a rule would deny the owner an action now, or "". Policy is asked only
// once the limit is reached, since then a mode or an exception may still let the work go on.
func (c *Container) overBudget(b budgets, action, rule string, now time.Time) string {
	spent, reached := c.gate.spending.watch(b, now), false
	for i, budget := range b.list {
		limit, used := limitOf(rule, budget, spent[i])
		reached = reached || limit != nil && used >= *limit
	}
	if !reached {
		return ""
	}
	in := policies.Input{
		Action: action, Principal: principal(c.Owner), Time: now.UTC().Format(time.RFC3339Nano),
		Image: c.Decision.Image, Usage: policies.Usage{Budgets: spent},
	}
	in.Image.Verified = true
	violations, err := b.revision.OverBudget(context.Background(), &in)
	if err != nil {
		c.gate.options.Logger.Error("policy failed, so work that is over its budget is stopped", "decision", c.ID, "error", err)
		return rule + ": a budget is used up"
	}
	if i := slices.IndexFunc(violations, func(v policies.Violation) bool { return v.Rule == rule }); i >= 0 {
		return rule + ": " + violations[i].Message
	}
	return ""
}

// SpendEgress counts n bytes of an admitted connection before they pass. It returns how many may,
// and an error if the connection must end: a budget is used up, or the count cannot be stored.
func (c *Container) SpendEgress(n int) (int, error) {
	b := c.budgets()
	if len(b.list) == 0 || n == 0 {
		return n, nil
	}
	s, now := &c.gate.spending, c.gate.options.Now()
	added, unsaved := s.addEgress(b, int64(n), now)
	if added < int64(n) {
		if denial := c.egressDenial(b, now); denial != "" {
			return int(added), problem.New(http.StatusTooManyRequests, "budget_spent", "%s", denial)
		}
		s.add(b, store.Spent{EgressBytes: int64(n) - added}, now)
	}
	if unsaved < maxUnsavedEgress {
		return n, nil
	}
	err := s.save(now)
	if err == nil {
		_, err = s.read(c.ctx, b, now)
	}
	if err != nil {
		return n, problem.From(err)
	}
	return n, nil
}

func (c *Container) egressDenial(b budgets, now time.Time) string {
	m := &c.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if now.Before(m.egressWaivedUntil) {
		return ""
	}
	denial := c.overBudget(b, policies.ActionConnect, policies.RuleBudgetEgressBytes, now)
	if denial == "" {
		m.egressWaivedUntil = now.Add(meterInterval)
	}
	return denial
}
