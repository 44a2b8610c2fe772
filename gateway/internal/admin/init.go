package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/contracts"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// InitOptions are the options of [Init]. All are optional.
type InitOptions struct {
	// Base names the sandbox image's base. Once resolved it is kept, until another is named.
	Base string
	// Backend is "oci" or "docker". Without it a new folder gets oci if that passes a trial run, and an old one keeps what it has.
	Backend string
	// Isolation sets the default tier. Without it a new folder gets gVisor if that passes a trial run.
	Isolation string
	// Kernel is the path of a distribution's kernel, for the microvm tier of the oci back end. It is kept, until another is named.
	Kernel string
	Logger *slog.Logger
}

// InitReport says what a state folder has.
type InitReport struct {
	Dir       string             `json:"dir"`
	Image     state.SandboxImage `json:"image"`
	Isolation string             `json:"isolation"`
	Backend   string             `json:"backend"`
	// BackendReason says why the folder has that back end.
	BackendReason string `json:"backend_reason"`
	// VM is what the microvm tier boots, if the folder has a kernel.
	VM *runner.VM `json:"vm,omitempty"`
	// LogKey is the path of the public key that auditors need.
	LogKey string `json:"log_key"`
}

// Init makes a state folder, or whatever one lacks: keys, the log, the
// configuration and the signed sandbox image. It replaces no key and no record.
// Unless sandboxes run on a cluster, it fails if the default tier cannot run a program.
func Init(ctx context.Context, dir string, o InitOptions) (InitReport, error) {
	wanted := config.Default()
	wanted.Backend, wanted.Isolation.Default = o.Backend, cmp.Or(o.Isolation, wanted.Isolation.Default)
	if err := wanted.Validate(); err != nil {
		return InitReport{}, err
	}
	a, err := CreateFolder(ctx, dir, o.Logger)
	if err != nil {
		return InitReport{}, err
	}
	_, err = a.SandboxImage()
	first := errors.Is(err, fs.ErrNotExist)
	image, why, err := a.setUpBackend(ctx, o, first)
	if err == nil {
		err = a.chooseIsolation(ctx, o.Isolation, first)
	}
	if err != nil {
		if first {
			// The folder stays new, so the next init still looks for the best back end and tier.
			_ = os.Remove(a.Path(state.SandboxFile)) // there may be none yet
		}
		return InitReport{}, err
	}
	return InitReport{Dir: a.Dir, Image: image, Isolation: a.Config.Isolation.Default, Backend: a.BackendName(), BackendReason: why,
		VM: a.AssumedFacts().VM, LogKey: a.Path(ledger.PublicKeyFile)}, nil
}

// CreateFolder creates the parts of a state folder that need no engine. The logger may be nil.
func CreateFolder(ctx context.Context, dir string, logger *slog.Logger) (*Admin, error) {
	if err := makePrivate(dir); err != nil {
		return nil, err
	}
	if err := (&state.Folder{Dir: dir}).EnsureFile(state.ConfigFile, []byte(config.Initial)); err != nil {
		return nil, err
	}
	a, err := Open(dir, logger)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{state.KeysDir, state.TrustDir, state.PoliciesDir, state.ContractsDir, state.ImagesDir} {
		if err := os.MkdirAll(a.Path(name), 0o700); err != nil {
			return nil, err
		}
	}
	if err := a.createLedger(ctx); err != nil {
		return nil, err
	}
	return a, errors.Join(
		signing.GenerateKey(a.Path(state.ImageKeyFile), a.Path(state.ImagePublicFile)),
		a.EnsureFile(filepath.Join(state.TrustDir, "local.yaml"), signing.LocalTrust(state.ImagePublicFile)),
		a.EnsureFile(state.IdentityFile, []byte(strings.ToLower(rand.Text()[:16])+"\n")),
		a.installContracts(),
	)
}

func (a *Admin) createLedger(ctx context.Context) error {
	if url := a.Config.Database.URL; url != "" {
		return ledger.CreateShared(ctx, a.Dir, url)
	}
	return ledger.Create(ctx, a.Dir)
}

// makePrivate makes a folder with mode 0700. It refuses to change the mode of a shared folder that holds unrelated files.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if (&state.Folder{Dir: dir}).CheckPrivate() == nil {
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	ours := []string{state.ConfigFile, state.IdentityFile, state.KeysDir, state.TrustDir, state.PoliciesDir, state.ContractsDir, "lost+found"}
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return slices.Contains(ours, e.Name()) }) {
		return fmt.Errorf("%s holds other files and others can read it; name a new folder with --dir", dir)
	}
	return os.Chmod(dir, 0o700)
}

// installContracts installs the example once. One that is then edited, renamed or deleted stays so.
func (a *Admin) installContracts() error {
	marker := filepath.Join(state.ContractsDir, ".installed")
	if _, err := os.Lstat(a.Path(marker)); err == nil {
		return nil
	}
	if err := a.EnsureFile(filepath.Join(state.ContractsDir, contracts.ExampleFile), []byte(contracts.Example)); err != nil {
		return err
	}
	return a.EnsureFile(marker, []byte(contracts.ExampleFile+"\n"))
}
