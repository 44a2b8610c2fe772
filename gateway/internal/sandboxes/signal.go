package sandboxes

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// Signals have Linux's numbers, whatever system the gateway runs on.
const (
	SIGKILL       = 9
	SIGTERM       = 15
	firstRealTime = 34
	lastSignal    = 64
	signalNames   = `HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
		CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`
)

// ParseSignal reads a name or a number, with or without "SIG".
func ParseSignal(field, given string, otherwise int) (int, error) {
	if given == "" {
		return otherwise, nil
	}
	name := strings.TrimPrefix(strings.ToUpper(given), "SIG")
	if i := slices.Index(strings.Fields(signalNames), name); i >= 0 {
		return i + 1, nil
	}
	base := 0
	if offset, ok := strings.CutPrefix(name, "RTMIN"); ok {
		base, name = firstRealTime, offset
	} else if offset, ok := strings.CutPrefix(name, "RTMAX"); ok {
		base, name = lastSignal, offset
	}
	n, err := strconv.ParseInt(name, 10, 8)
	if number := base + int(n); (err == nil || name == "") && number >= 1 && number <= lastSignal {
		return number, nil
	}
	return 0, problem.Invalid(field, "%q is not a signal; name one such as SIGTERM", problem.Shorten(given))
}
