// Package stopwatch measures a program's wall time, less a bounded amount of
// waiting for whoever reads its output.
package stopwatch

import (
	"sync"
	"time"
)

// Stopwatch is safe for concurrent use.
type Stopwatch struct {
	started              time.Time
	minWait, maxExcluded time.Duration

	mu sync.Mutex
	// waits counts the calls of Exclude in progress, of which the first began at waitStarted.
	waits       int
	waitStarted time.Time
	excluded    time.Duration
}

// Start returns a running stopwatch that leaves out no wait shorter than minWait, and at most maxExcluded in all.
func Start(minWait, maxExcluded time.Duration) *Stopwatch {
	return &Stopwatch{started: time.Now(), minWait: minWait, maxExcluded: maxExcluded}
}

// Exclude leaves out the time that wait takes. Waits that overlap are left out once.
func (s *Stopwatch) Exclude(wait func()) {
	s.mu.Lock()
	if s.waits++; s.waits == 1 {
		s.waitStarted = time.Now()
	}
	s.mu.Unlock()
	wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waits--; s.waits == 0 && time.Since(s.waitStarted) >= s.minWait {
		s.excluded += time.Since(s.waitStarted)
	}
}

// Elapsed returns the time that counts.
func (s *Stopwatch) Elapsed() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, excluded := time.Now(), s.excluded
	if s.waits > 0 && now.Sub(s.waitStarted) >= s.minWait {
		excluded += now.Sub(s.waitStarted)
	}
	return now.Sub(s.started) - min(excluded, s.maxExcluded)
}
