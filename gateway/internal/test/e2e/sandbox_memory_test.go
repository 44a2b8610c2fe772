package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// heapHolds reports whether this process, and so a gateway in it, still refers to 64 KiB of a repeated word.
// No connection's buffer is that large.
func heapHolds(t *testing.T, word string) bool {
	runtime.GC()
	runtime.GC() // the second empties the pools
	file, err := os.Create(filepath.Join(t.TempDir(), "heap"))
	gt.Must(t, err)
	debug.WriteHeapDump(file.Fd())
	gt.Must(t, file.Close())
	dump, err := os.ReadFile(file.Name())
	gt.Must(t, err)
	gt.Must(t, os.Remove(file.Name()))
	return bytes.Contains(dump, []byte(strings.Repeat(word, 64<<10/len(word))))
}

// It is not parallel, because a heap dump stops every goroutine.
func TestEndedSandboxForgetsItsVariables(t *testing.T) {
	const word = "s3cr3t-v"
	g := gt.Start(t, gt.Options{})
	id := createSandbox(t, g.Agent, client.Request{Env: map[string]string{"API_KEY": strings.Repeat(word, 64<<10/len(word))}})
	if !heapHolds(t, word) {
		t.Fatal("the value is not found even while the sandbox needs it")
	}
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), id))
	g.CloseIdleConnections()
	gt.Eventually(t, "the value has left the gateway's memory", func() bool { return !heapHolds(t, word) })
	if sandbox, err := g.Agent.Sandbox(t.Context(), id); err != nil || sandbox.EndReason != "deleted" {
		t.Errorf("got %+v, %v", sandbox, err)
	}
}
