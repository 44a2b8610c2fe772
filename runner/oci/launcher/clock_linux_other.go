//go:build linux && !amd64

package launcher

// measureClock is never called, since only x86-64 has virtual machines.
func measureClock() int64 { return 0 }
