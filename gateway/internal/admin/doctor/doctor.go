// Package doctor checks a gateway's set-up, and says how to fix each problem.
//
// Its probes go through the gate like any other request. They touch nothing
// but their own containers and the doctor's canaries: a file, a process, and listeners on loopback. A
// dangerous configuration is only sent to policy for a decision, never run. A check that could
// not be made does not pass.
package doctor

import "fmt"

// The statuses of a finding.
const (
	OK   = "ok"
	Warn = "warn"
	Fail = "fail"
)

// Finding is the result of one check.
type Finding struct {
	// Check names it, such as "modes" or "gvisor.raw_socket".
	Check string `json:"check"`
	// Status is "ok", "warn" or "fail".
	Status string `json:"status"`
	Detail string `json:"detail"`
	// Mend says how to fix the problem, unless the status is "ok".
	Mend string `json:"mend,omitempty"`
}

// Passed returns a finding that needs no action.
func Passed(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: OK, Detail: fmt.Sprintf(format, args...)}
}

// Failed returns a finding that must be fixed.
func Failed(check, detail, fix string) Finding {
	return Finding{Check: check, Status: Fail, Detail: detail, Mend: fix}
}

// Warned returns a finding that should be fixed.
func Warned(check, detail, fix string) Finding {
	return Finding{Check: check, Status: Warn, Detail: detail, Mend: fix}
}

// orPassed returns the findings, or if there are none, that the check passed.
func orPassed(findings []Finding, check, detail string) []Finding {
	if len(findings) == 0 {
		return []Finding{Passed(check, "%s", detail)}
	}
	return findings
}
