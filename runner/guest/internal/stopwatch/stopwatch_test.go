package stopwatch

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestShortWaitsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Start(2*time.Second, time.Hour)
		for _, wait := range []time.Duration{1, 5, 1} {
			s.Exclude(func() { time.Sleep(wait * time.Second) })
		}
		if got := s.Elapsed(); got != 2*time.Second {
			t.Errorf("%v count, want 2s", got)
		}
	})
}

func TestOverlappingWaitsAreLeftOutOnceAndUpToTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Start(0, 10*time.Second)
		go s.Exclude(func() { time.Sleep(3 * time.Second) })
		time.AfterFunc(2*time.Second, func() { s.Exclude(func() { time.Sleep(2 * time.Second) }) })
		time.AfterFunc(6*time.Second, func() { s.Exclude(func() { time.Sleep(9 * time.Second) }) })
		for i, want := range []time.Duration{0, 2, 2, 2, 5, 8} {
			time.Sleep(3 * time.Second)
			if got := s.Elapsed(); got != want*time.Second {
				t.Errorf("after %d s, %v count; want %d s", 3*(i+1), got, want)
			}
		}
	})
}
