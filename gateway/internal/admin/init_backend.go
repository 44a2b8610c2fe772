package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/runner"
)

// setUpBackend builds the sandbox image and settles the back end, which each may need the other. It returns why the folder has that back end.
// The back end goes into the configuration only once it has been tried.
func (a *Admin) setUpBackend(ctx context.Context, o InitOptions, first bool) (image state.SandboxImage, why string, err error) {
	const kept = "the folder has it already; --backend changes it"
	switch remote := a.AssumedFacts().Remote; {
	case remote && o.Backend != "":
		return image, "", errors.New("this folder runs its sandboxes on Kubernetes; remove that section from config.yaml before you choose another back end")
	case remote && o.Kernel != "":
		return image, "", errors.New("--kernel is for the oci back end; on a cluster, the runtime class brings its own kernel")
	case remote && o.Isolation != "":
		return image, "", errors.New(`init tries no tier on a cluster; set isolation.default in config.yaml, and run "sallyport doctor" in a replica`)
	case remote:
		image, err = a.BuildImage(ctx, o.Base)
		return image, kept, err
	case o.Backend != "":
		a.Config.Backend = o.Backend
		if image, err = a.tryBackend(ctx, o); err != nil {
			return image, "", err
		}
		return image, "--backend names it, and it passed a trial run", a.saveSetting(o.Backend, "backend")
	case !first || a.Config.Backend != "" || a.Config.Engine.Host != "":
		image, err = a.tryBackend(ctx, o)
		return image, kept, a.excuseUntried(err, o)
	}
	a.Config.Backend = config.BackendOCI
	image, ociErr := a.tryBackend(ctx, o)
	if ociErr == nil {
		return image, "it passed a trial run", a.saveSetting(config.BackendOCI, "backend")
	}
	if !isBackendError(ociErr) || ctx.Err() != nil || o.Kernel != "" {
		return image, "", ociErr
	}
	a.Config.Backend = config.BackendDocker
	image, err = a.tryBackend(ctx, o)
	if err = a.excuseUntried(err, o); isBackendError(err) {
		return image, "", fmt.Errorf("%w\nDocker does not work here either: %w", ociErr, errors.Unwrap(err))
	} else if err != nil {
		return image, "", err
	}
	return image, ociErr.Error(), a.saveSetting(config.BackendDocker, "backend")
}

// backendError says why a back end cannot run sandboxes.
type backendError struct {
	name  string
	cause error
}

func (e backendError) Error() string {
	return fmt.Sprintf("%s does not work here: %v", e.name, e.cause)
}

func (e backendError) Unwrap() error { return e.cause }

func isBackendError(err error) bool {
	_, ok := errors.AsType[backendError](err)
	return ok
}

// tryBackend builds the sandbox image, and runs it on the configured back end in the tier that is to be the default.
func (a *Admin) tryBackend(ctx context.Context, o InitOptions) (image state.SandboxImage, err error) {
	tier := cmp.Or(o.Isolation, a.Config.Isolation.Default)
	vm, err := a.prepareVM(ctx, o.Kernel)
	if err != nil {
		return image, err
	}
	triedWithVM := vm != nil && tier == runner.IsolationMicroVM
	if !triedWithVM {
		if err := a.checkTier(ctx, tier); err != nil {
			return image, backendError{a.BackendName(), err}
		}
	}
	if image, err = a.BuildImage(ctx, o.Base); err != nil {
		return image, err
	}
	if vm != nil {
		if err := a.tryVM(ctx, *vm); err != nil || triedWithVM {
			return image, err
		}
	}
	if err := a.runTrials(ctx, tier); err != nil {
		return image, backendError{a.BackendName(), err}
	}
	return image, nil
}

// excuseUntried lets init finish in a folder whose own policy or trust allows no trial, which says nothing about the
// back end. A tier that --isolation names has to pass, and so has a kernel that --kernel names.
func (a *Admin) excuseUntried(err error, o InitOptions) error {
	if !errors.Is(err, errUntried) || o.Isolation != "" || o.Kernel != "" {
		return err
	}
	a.Logger.Warn("the back end has not been tried", "why", errors.Unwrap(err))
	return nil
}

// chooseIsolation saves the tier that was asked for, which has passed its trial runs. Otherwise a new folder gets gVisor if that passes.
func (a *Admin) chooseIsolation(ctx context.Context, tier string, first bool) error {
	if tier == "" && first && a.Config.Isolation.Default == runner.IsolationContainer && !a.AssumedFacts().Remote {
		tier = runner.IsolationGVisor
		err := a.checkTier(ctx, tier)
		if err == nil {
			err = a.runTrials(ctx, tier)
		}
		if err != nil {
			a.Logger.Info("gVisor is not the default isolation", "why", err)
			return ctx.Err()
		}
	}
	if tier == "" || tier == a.Config.Isolation.Default {
		return nil
	}
	a.Config.Isolation.Default = tier
	return a.saveSetting(tier, "isolation", "default")
}

// saveSetting changes one key of config.yaml.
func (a *Admin) saveSetting(value string, keys ...string) error {
	file, err := textfile.Read(a.Path(state.ConfigFile))
	if err == nil {
		file, err = config.WithSetting(file, value, keys...)
	}
	if err != nil {
		return err
	}
	return a.ReplaceFile(state.ConfigFile, file)
}
