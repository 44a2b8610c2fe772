package wire_test

import (
	"runtime"
	"testing"
	"weak"

	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/runner"
)

// The idempotency cache keeps a result for a day, and counts only the bytes that the result shows.
func TestAResultDoesNotKeepCollectedFilesInMemory(t *testing.T) {
	for _, ended := range []runner.Result{{Status: runner.StatusExited}, {Status: runner.StatusSignaled, Signal: "SIGTERM"}} {
		ended.Files = []runner.Collected{{Path: "large", Content: make([]byte, 1<<20)}}
		content := weak.Make(&ended.Files[0].Content[0])
		result := wire.Result(ended, runner.Spec{}, nil, nil)
		ended.Files = nil
		if runtime.GC(); content.Value() != nil {
			t.Errorf("the result of a program that %s keeps its file", result.Status)
		}
		runtime.KeepAlive(result)
	}
}
