package launcher

import "time"

func readTimeStampCounter() int64

// measureClock returns the rate of the processor's time stamp counter, in kHz.
func measureClock() int64 {
	// Of many readings, the one that took the least time was not interrupted.
	sample := func() (at time.Time, count int64) {
		shortest := time.Hour
		for range 100 {
			before, reading := time.Now(), readTimeStampCounter()
			if took := time.Since(before); took < shortest {
				shortest, at, count = took, before, reading
			}
		}
		return at, count
	}
	began, first := sample()
	time.Sleep(50 * time.Millisecond)
	ended, last := sample()
	return int64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
}
