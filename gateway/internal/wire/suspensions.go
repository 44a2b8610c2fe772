package wire

import (
	"context"
	"errors"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// Suspend suspends a principal.
func (t Tokens) Suspend(ctx context.Context, req client.SuspensionRequest) (client.Suspension, error) {
	made, err := t.Store.Suspend(ctx, t.By, req.Principal, req.Reason)
	if err != nil {
		return client.Suspension{}, suspensionProblem(err)
	}
	result := suspension(made)
	seen, err := t.Store.Seen(ctx, req.Principal)
	result.Unseen = err == nil && !seen // the suspension holds whatever this finds
	return result, nil
}

// Resume lifts a suspension, and returns it.
func (t Tokens) Resume(ctx context.Context, req client.SuspensionRequest) (client.Suspension, error) {
	lifted, err := t.Store.Resume(ctx, t.By, req.Principal, req.Reason)
	return suspension(lifted), suspensionProblem(err)
}

// Suspensions lists the principals that are suspended.
func (t Tokens) Suspensions(ctx context.Context) (client.SuspensionList, error) {
	all, err := t.Store.Suspensions(ctx)
	list := client.SuspensionList{Suspensions: make([]client.Suspension, len(all))}
	for i, s := range all {
		list.Suspensions[i] = suspension(s)
	}
	return list, err
}

func suspension(s auth.Suspension) client.Suspension {
	return client.Suspension{Principal: s.Principal, Reason: s.Reason, By: s.By, Since: s.Since}
}

func suspensionProblem(err error) error {
	switch {
	case errors.Is(err, auth.ErrBadName):
		return problem.Invalid("/principal", "%v", err)
	case errors.Is(err, auth.ErrBadReason):
		return problem.Invalid("/reason", "%v", err)
	case errors.Is(err, auth.ErrNotSuspended):
		return problem.New(http.StatusNotFound, "not_suspended", `that principal is not suspended; "sallyport principal list" shows those that are`)
	}
	return err
}
