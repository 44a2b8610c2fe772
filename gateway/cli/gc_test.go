package cli

import "testing"

func TestALargeHeapIsCollectedSooner(t *testing.T) {
	for live, want := range map[uint64]int{0: 100, 20 << 20: 100, 128 << 20: 50, 4 << 30: 30} {
		if got := gcPercent(live); got != want {
			t.Errorf("with %d live bytes: got %d%%, want %d%%", live, got, want)
		}
	}
}
