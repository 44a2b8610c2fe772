package admin

import (
	"context"
	"errors"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
)

// SuspendPrincipal suspends a principal. Every gateway on this log refuses it from the next request on, and ends its work.
func (a *Admin) SuspendPrincipal(ctx context.Context, req client.SuspensionRequest) (client.Suspension, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (client.Suspension, error) { return localTokens(log).Suspend(ctx, req) })
}

// ResumePrincipal lifts a suspension. It needs no token, so it also lets in an admin who is locked out.
func (a *Admin) ResumePrincipal(ctx context.Context, req client.SuspensionRequest) (client.Suspension, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (client.Suspension, error) { return localTokens(log).Resume(ctx, req) })
}

// Suspensions lists the principals that are suspended.
func (a *Admin) Suspensions(ctx context.Context) (client.SuspensionList, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (client.SuspensionList, error) { return localTokens(log).Suspensions(ctx) })
}

// presentSuspensions reads those of the log that a restore is about to replace, which need not verify: they can only take access away.
func presentSuspensions(ctx context.Context, dir string) ([]store.Suspension, error) {
	url, err := databaseOf(dir)
	if err != nil {
		return nil, err
	}
	reader, err := ledger.InspectFolder(ctx, dir, url)
	if errors.Is(err, ledger.ErrNoLog) {
		return nil, ledger.ErrNoLog // without the advice to make or restore one
	} else if err != nil {
		return nil, err
	}
	rows, err := reader.Suspensions(ctx)
	return rows, errors.Join(err, reader.Close())
}
