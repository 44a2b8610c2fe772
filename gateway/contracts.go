package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/contracts"
	"github.com/sallyport-dev/sallyport/gateway/internal/core"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/jobs"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
)

// openContracts loads and records the contracts, and keeps them in step with their folder.
func (c *server) openContracts(ctx context.Context) (*contracts.Validator, []rest.Route, error) {
	w := &contractWatch{core: c}
	files, fingerprint, err := w.look()
	if err == nil {
		err = w.activate(ctx, files)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("loading the contracts in %s: %w", c.Path(state.ContractsDir), err)
	}
	w.loaded = fingerprint
	c.Metrics.ReloadBroken.WithLabelValues(state.ContractsDir).Set(0)
	c.Every(core.ReloadInterval, w.poll)
	validator := &contracts.Validator{Desk: c.Desk, Log: c.Ledger, InForce: w.set.Load}
	return validator, validationRoutes(validator), nil
}

// contractWatch sees to it that contracts are in the log before any verdict
// under them. A broken change leaves the last good ones in force.
type contractWatch struct {
	core *server
	set  atomic.Pointer[contracts.Set]
	// loaded and seen are the states of the folder at the last load and the last look.
	loaded, seen string
}

// look reads the folder. Its state is text that changes whenever the files or the error do.
func (w *contractWatch) look() (files contracts.Files, fingerprint string, err error) {
	files, err = contracts.Read(w.core.Path(state.ContractsDir))
	return files, fmt.Sprint(files.Hashes(), err), err
}

func (w *contractWatch) poll(ctx context.Context) {
	files, fingerprint, err := w.look()
	settled := fingerprint == w.seen
	if w.seen = fingerprint; !settled || fingerprint == w.loaded {
		return
	}
	if err == nil {
		err = w.activate(ctx, files)
	}
	if err != nil && !errors.Is(err, ledger.ErrUnavailable) {
		rejected := audit.Leaf{Kind: audit.KindContract, Action: core.ActionReject}
		err = errors.Join(err, w.core.Record(ctx, rejected, map[string]any{"error": err.Error()}, nil))
	}
	w.core.Reloaded(state.ContractsDir, err)
	if !errors.Is(err, ledger.ErrUnavailable) {
		w.loaded = fingerprint
	}
}

func (w *contractWatch) activate(ctx context.Context, files contracts.Files) error {
	set, err := files.Parse()
	if err != nil {
		return err
	}
	revision, err := json.Marshal(map[string]any{"version": 1, "files": files})
	if err != nil {
		return err
	}
	leaf := audit.Leaf{Kind: audit.KindContract, Action: core.ActionActivate}
	if err := w.core.Record(ctx, leaf, map[string]any{"files": files.Hashes()}, map[string][]byte{audit.PayloadRevision: revision}); err != nil {
		return err
	}
	w.set.Store(set)
	return nil
}

func validationRoutes(validator *contracts.Validator) []rest.Route {
	return []rest.Route{
		{
			Method: http.MethodPost, Path: "/v1/validations", Summary: "Check a Python module against a contract, and record the verdict",
			Roles: []string{auth.RoleAgent}, Body: client.ValidationRequest{}, Reply: client.Validation{},
			Handle: func(c echo.Context, who auth.Principal) error {
				var body client.ValidationRequest
				if _, err := rest.ReadJSON(c, &body); err != nil {
					return err
				}
				verdict, err := validator.Validate(c.Request().Context(), jobs.Caller{Principal: who, Door: admission.DoorREST}, body)
				if err != nil {
					return err
				}
				return rest.Reply(c, http.StatusOK, verdict)
			},
		},
		{
			Method: http.MethodGet, Path: "/v1/contracts", Summary: "List the contracts, with the functions that each requires", Reply: client.ContractList{},
			Handle: func(c echo.Context, _ auth.Principal) error {
				return rest.Reply(c, http.StatusOK, client.ContractList{Contracts: validator.Contracts()})
			},
		},
	}
}
