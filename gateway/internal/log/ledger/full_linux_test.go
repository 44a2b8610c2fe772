package ledger_test

import (
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

const smallDiskVariable = "SALLYPORT_TEST_SMALL_DISK"

// smallDisk runs the test again in a mount namespace of its own, and there
// returns a folder on an 8 MiB file system. In the first process it returns "".
func smallDisk(t *testing.T) string {
	if dir := os.Getenv(smallDiskVariable); dir != "" {
		check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=8m"))
		return dir
	}
	child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), smallDiskVariable+"="+t.TempDir())
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Getuid() != 0 {
		child.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		child.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		child.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if output, err := child.CombinedOutput(); err != nil {
		t.Fatalf("in a mount namespace, which needs root or user namespaces: %v\n%s", err, output)
	}
	return ""
}

func TestFullFileSystem(t *testing.T) {
	dir := smallDisk(t)
	if dir == "" {
		return
	}
	l := lt.Open(t, ledger.Options{StateDir: fileFolder(t, dir), MinFreeBytes: 2 << 20})
	filler := filepath.Join(dir, "filler")
	check(t, os.WriteFile(filler, make([]byte, 5<<20), 0o600))
	var runs []ledger.Entry
	var receipts []audit.Receipt
	for {
		run := lt.Run("ci", rand.Text())
		receipt, err := l.Append(t.Context(), run)
		if err != nil {
			wantError(t, err, ledger.ErrLowDisk, "kept for outcomes")
			break
		}
		runs, receipts = append(runs, run), append(receipts, receipt)
	}
	wantError(t, l.Healthy(t.Context()), ledger.ErrLowDisk, "free some space")
	for _, run := range runs[1:] {
		receipts = append(receipts, lt.Append(t, l, lt.Outcome(run, "exited", "still fits")))
	}

	if err := os.WriteFile(filler+"2", make([]byte, 8<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk did not fill: %v", err)
	}
	last := lt.Outcome(runs[0], "exited", "met a full disk")
	_, err := l.Append(t.Context(), last)
	wantError(t, err, ledger.ErrUnavailable, "disk is full")
	lt.Verify(t, l, receipts...)

	check(t, errors.Join(os.Remove(filler), os.Remove(filler+"2")))
	lt.Eventually(t, "the outcome is written", func() bool { return must(l.OutcomeOf(t.Context(), runs[0].Leaf.ID)) == "exited" })
	if got := payload(t, l, runs[0].Leaf.ID, audit.PayloadStdout); got != "met a full disk" {
		t.Errorf("the late outcome has the output %q", got)
	}
	check(t, l.Healthy(t.Context()))
	receipts = append(receipts, lt.Append(t, l, lt.Denial("ci", "a")))
	if report := lt.Verify(t, l, receipts...); report.Unfinished != 0 || report.Records != int64(2*len(runs)+2) {
		t.Errorf("after %d runs: %+v", len(runs), report)
	}
}

func TestErasingFreesAFullDisk(t *testing.T) {
	dir := smallDisk(t)
	if dir == "" {
		return
	}
	l := lt.Open(t, ledger.Options{StateDir: fileFolder(t, dir), MinFreeBytes: 4 << 20})
	var denials []ledger.Entry
	for {
		denial := lt.Denial("ci", "a")
		denial.Payloads[audit.PayloadCode] = noise(128 << 10)
		if _, err := l.Append(t.Context(), denial); err != nil {
			wantError(t, err, ledger.ErrLowDisk, "erase payloads")
			break
		}
		denials = append(denials, denial)
		// What fills the disk must be in the main file, which never shrinks.
		check(t, l.Scrub(t.Context()))
	}
	for _, denial := range denials {
		must(l.Erase(t.Context(), denial.Leaf.ID, ledger.EraseOptions{Reason: "room"}))
	}
	check(t, l.Healthy(t.Context()))
	if room := must(l.AvailableBytes(8 << 20)); room < 3<<20 {
		t.Errorf("erasing %d KiB left room for %d KiB", len(denials)*128, room>>10)
	}
	lt.Verify(t, l, lt.Append(t, l, lt.Run("ci", "1")))
}
