// Package admin implements the local commands. They act on a state folder as its
// administrator, record what they change or read, and work while a gateway is serving.
package admin

import (
	"context"
	"log/slog"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/runner"
)

// Admin runs the local commands on one state folder.
type Admin struct{ *state.Folder }

// Open reads a state folder's configuration. The logger may be nil.
func Open(dir string, logger *slog.Logger) (*Admin, error) {
	folder, err := state.Open(dir, logger)
	if err != nil {
		return nil, err
	}
	return &Admin{folder}, nil
}

// Sweep removes this gateway's overdue containers, and nobody else's, and returns their ids.
// It needs no running gateway, so a timer can call it as a fallback.
func (a *Admin) Sweep(ctx context.Context) ([]string, error) {
	backend, err := a.OpenBackend()
	if err != nil {
		return nil, err
	}
	defer backend.Close()
	return backend.Sweep(ctx, time.Now())
}

// factsTimeout bounds the request for the facts of the back end.
const factsTimeout = 10 * time.Second

func (a *Admin) backendFacts(ctx context.Context) (runner.Facts, error) {
	backend, err := a.OpenBackend()
	if err != nil {
		return runner.Facts{}, err
	}
	defer backend.Close()
	ctx, cancel := context.WithTimeout(ctx, factsTimeout)
	defer cancel()
	return backend.Facts(ctx)
}
