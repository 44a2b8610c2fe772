package gateway

import (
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

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/jobs"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// InitOptions are the choices of [Init]. All may be left out.
type InitOptions struct {
	// Base names the sandbox image's base. Once resolved it is kept, until another is named.
	Base string
	// Isolation sets the default tier. Without it a new folder gets gVisor if that passes a trial run.
	Isolation string
	Logger    *slog.Logger
}

// InitReport says what a state folder has.
type InitReport struct {
	Dir       string       `json:"dir"`
	Image     SandboxImage `json:"image"`
	Isolation string       `json:"isolation"`
	// LogKey is the path of the public key that auditors need.
	LogKey string `json:"log_key"`
}

// Init makes a state folder, or whatever one lacks: keys, the log, the
// configuration and the signed sandbox image. It replaces no key and no record.
func Init(ctx context.Context, dir string, o InitOptions) (InitReport, error) {
	if o.Isolation != "" {
		wanted := config.Default()
		wanted.Isolation.Default = o.Isolation
		if err := wanted.Validate(); err != nil {
			return InitReport{}, err
		}
	}
	s, err := layOut(ctx, dir, o.Logger)
	if err != nil {
		return InitReport{}, err
	}
	_, err = s.sandboxImage()
	first := errors.Is(err, fs.ErrNotExist)
	image, err := s.BuildImage(ctx, o.Base)
	if err != nil {
		return InitReport{}, err
	}
	if err := s.chooseIsolation(ctx, o.Isolation, first); err != nil {
		return InitReport{}, err
	}
	return InitReport{Dir: s.dir, Image: image, Isolation: s.config.Isolation.Default, LogKey: s.path(ledger.PublicKeyFile)}, nil
}

// layOut makes all of a state folder that needs no engine.
func layOut(ctx context.Context, dir string, logger *slog.Logger) (*State, error) {
	if err := makePrivate(dir); err != nil {
		return nil, err
	}
	if err := (&State{dir: dir}).ensureFile(configFile, []byte(config.Initial)); err != nil {
		return nil, err
	}
	s, err := Open(dir, logger)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{keysDir, trustDir, policiesDir, contractsDir, imagesDir} {
		if err := os.MkdirAll(s.path(name), 0o700); err != nil {
			return nil, err
		}
	}
	if err := s.createLedger(ctx); err != nil {
		return nil, err
	}
	return s, errors.Join(
		signing.GenerateKey(s.path(imageKeyFile), s.path(imagePublicFile)),
		s.ensureFile(filepath.Join(trustDir, "local.yaml"), signing.LocalTrust(imagePublicFile)),
		s.ensureFile(identityFile, []byte(strings.ToLower(rand.Text()[:16])+"\n")),
		s.installContracts(),
	)
}

func (s *State) createLedger(ctx context.Context) error {
	if url := s.config.Database.URL; url != "" {
		return ledger.CreateShared(ctx, s.dir, url)
	}
	return ledger.Create(ctx, s.dir)
}

// makePrivate makes a folder with mode 0700. It will not close off a shared folder that holds other things.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if (&State{dir: dir}).checkPrivate() == nil {
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	ours := []string{configFile, identityFile, keysDir, trustDir, policiesDir, contractsDir, "lost+found"}
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return slices.Contains(ours, e.Name()) }) {
		return fmt.Errorf("%s holds other files and others can read it; name a new folder with --dir", dir)
	}
	return os.Chmod(dir, 0o700)
}

func (s *State) chooseIsolation(ctx context.Context, wanted string, first bool) error {
	if wanted != "" {
		if err := s.trialRun(ctx, wanted); err != nil {
			return fmt.Errorf("the %s tier failed its trial run, so it was not made the default: %w", wanted, err)
		}
		return s.setIsolation(wanted)
	}
	if !first || s.config.Isolation.Default != runner.IsolationContainer {
		return nil
	}
	if err := s.trialRun(ctx, runner.IsolationGVisor); err != nil {
		s.logger.Info("gVisor is not the default isolation", "why", err)
		return ctx.Err()
	}
	return s.setIsolation(runner.IsolationGVisor)
}

func (s *State) setIsolation(tier string) error {
	if tier == s.config.Isolation.Default {
		return nil
	}
	file, err := textfile.Read(s.path(configFile))
	if err == nil {
		file, err = config.WithIsolation(file, tier)
	}
	if err != nil {
		return err
	}
	s.config.Isolation.Default = tier
	return s.replaceFile(configFile, file)
}

// trialRun runs a small program in a tier, through the gate like any other.
func (s *State) trialRun(ctx context.Context, tier string) error {
	if err := s.checkTier(ctx, tier); err != nil {
		return err
	}
	// The tier is tried as the default, since policy denies one that is weaker than the default.
	defer func(configured string) { s.config.Isolation.Default = configured }(s.config.Isolation.Default)
	s.config.Isolation.Default = tier
	c, err := s.assemble(ctx, 0)
	if err != nil {
		return err
	}
	defer c.close()
	caller := jobs.Caller{Principal: auth.Principal{Name: "system:init", Role: auth.RoleAgent}, Door: admission.DoorInternal}
	trial := client.Request{Language: "python", Code: "print(6 * 7)", Container: client.Container{Isolation: &tier}}
	response, err := c.desk.Run(ctx, caller, trial, client.Stream{})
	if err != nil {
		return errors.Join(err, errors.Unwrap(err))
	}
	if result := response.Result; result.Stdout != "42\n" {
		return fmt.Errorf("it ended as %s %s, with the error output %.300q", result.Status, result.Detail, result.Stderr)
	}
	return nil
}

func (s *State) checkTier(ctx context.Context, tier string) error {
	if s.config.Kubernetes.Enabled() {
		return errors.New(`init tries no tier on a cluster; set isolation.default in config.yaml, and run "sallyport doctor" in a replica`)
	}
	engine, err := s.openEngine()
	if err != nil {
		return err
	}
	defer engine.Close()
	facts, err := engine.Facts(ctx)
	if err == nil && !slices.Contains(facts.Tiers, tier) {
		err = fmt.Errorf("the engine has no runtime named %q", s.config.Isolation.Runtimes[tier])
	}
	return err
}
