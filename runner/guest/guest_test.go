package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sallyport-dev/sallyport/runner"
)

func TestAFailedStartDestroysTheContainerUnlessTheBackEndIsDown(t *testing.T) {
	for failure, destroyed := range map[error]bool{runner.Unenforced("a limit"): true, runner.ErrUnavailable: false} {
		conn, _ := net.Pipe()
		host := &fakeHost{conn: conn}
		_, err := Start(t.Context(), host, func() (*Stream, error) { return nil, failure })
		if !errors.Is(err, failure) || host.destroyed.Load() != destroyed {
			t.Errorf("after %v: got %v, and destroyed is %v", failure, err, !destroyed)
		}
	}
}

func TestACancelledStartCreatesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Start(ctx, nil, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAGuestThatExitsAtOnceHasItsStderrQuoted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdin, theirs := net.Pipe()
		host := &fakeHost{conn: theirs}
		_, err := Start(t.Context(), host, func() (*Stream, error) {
			return NewStream(stdin, func(_ context.Context, _, stderr io.Writer) error {
				_, err := io.WriteString(stderr, strings.Repeat("x", 2*maxStderrBytes))
				return err
			}), nil
		})
		want := fmt.Sprintf("; the container said %q", strings.Repeat("x", maxStderrBytes))
		if !errors.Is(err, runner.ErrDead) || !strings.HasSuffix(err.Error(), want) || !host.destroyed.Load() {
			t.Errorf("got %v, and destroyed is %v", err, host.destroyed.Load())
		}
	})
}

func TestClosingAStreamStopsItsCopyAndUnblocksIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, stdin := io.Pipe()
		stream := NewStream(stdin, func(ctx context.Context, _, _ io.Writer) error { <-ctx.Done(); return nil })
		failed := make(chan error)
		for _, call := range []func([]byte) (int, error){stream.Read, stream.Write} {
			go func() { _, err := call(make([]byte, 1)); failed <- err }()
		}
		synctest.Wait()
		if err := stream.Close(); err != nil || <-failed == nil || <-failed == nil {
			t.Errorf("Close gave %v, or a blocked call succeeded", err)
		}
	})
}
