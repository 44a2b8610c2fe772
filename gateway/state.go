// Package gateway opens a state folder and wires a Sallyport gateway together.
//
// [Init] makes the folder and [State.Serve] serves it. The other methods of
// [State] are the local commands; they work while a gateway is serving. Whoever
// can read the folder is an administrator.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner/docker"
)

// What a state folder holds.
const (
	configFile      = "config.yaml"
	identityFile    = "id"
	lockFile        = "serve.lock"
	sandboxFile     = "sandbox.json"
	keysDir         = "keys"
	trustDir        = "trust"
	policiesDir     = "policies"
	contractsDir    = "contracts"
	imagesDir       = "images"
	imageKeyFile    = "keys/image.key"
	imagePublicFile = "keys/image.pub"
)

// State is an opened state folder. It holds nothing that needs closing.
type State struct {
	dir    string
	config config.Config
	logger *slog.Logger
}

// DefaultDir is SALLYPORT_DIR, or else "sallyport" in the user's XDG state folder.
func DefaultDir() (string, error) {
	if dir := os.Getenv("SALLYPORT_DIR"); dir != "" {
		return dir, nil
	}
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "sallyport"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; name a state folder with --dir or SALLYPORT_DIR", err)
	}
	return filepath.Join(home, ".local", "state", "sallyport"), nil
}

// Open reads a state folder's configuration. The logger, which is the operator's, may be nil.
func Open(dir string, logger *slog.Logger) (*State, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	s := &State{dir: request.ResolvePath(dir), logger: logger}
	s.config, err = config.Load(s.path(configFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf(`%s is not a state folder: it has no %s; make it with "sallyport init", or name another with --dir`, dir, configFile)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Dir is the folder's absolute path.
func (s *State) Dir() string { return s.dir }

// path resolves a name that is relative to the folder.
func (s *State) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.dir, name)
}

func (s *State) parser() request.Parser {
	return request.Parser{Languages: s.config.Languages, Caches: s.config.Caches}
}

func (s *State) openLedger(ctx context.Context) (*ledger.Ledger, error) {
	return ledger.Open(ctx, ledger.Options{StateDir: s.dir, DatabaseURL: s.config.Database.URL, Log: s.logger, MinFreeBytes: int64(s.config.Audit.MinFree)})
}

// withLedger opens the log for the length of one local command.
func withLedger[T any](ctx context.Context, s *State, use func(*ledger.Ledger) (T, error)) (T, error) {
	log, err := s.openLedger(ctx)
	if err != nil {
		var none T
		return none, err
	}
	result, err := use(log)
	return result, errors.Join(err, log.Close())
}

func (s *State) openEngine() (*docker.Engine, error) {
	owner, err := s.identity()
	if err != nil {
		return nil, err
	}
	return docker.Open(docker.Options{
		Host: s.config.Engine.Host, PlainNetworkNone: s.config.Engine.PlainNetworkNone,
		Gateway: owner, Runtimes: s.config.Isolation.Runtimes, Log: s.logger,
	})
}

// identity marks what this gateway owns in the engine. It takes in the inode of its
// file, so that a folder that is moved keeps it, and a copy never sweeps the original's containers.
func (s *State) identity() (string, error) {
	id, err := os.ReadFile(s.path(identityFile))
	if err != nil {
		return "", fmt.Errorf(`%w; run "sallyport init" again`, err)
	}
	info, err := os.Stat(s.path(identityFile))
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s-%x", strings.TrimSpace(string(id)), info.Sys().(*syscall.Stat_t).Ino), nil
}

func (s *State) checkPrivate() error {
	info, err := os.Stat(s.dir)
	if err != nil {
		return err
	}
	if info.Mode().Perm()&0o077 != 0 {
		return fmt.Errorf("the state folder has mode %04o, and whoever can read it is an administrator; run: chmod 700 %q", info.Mode().Perm(), s.dir)
	}
	return nil
}

// lock makes this process the folder's one gateway, until the file is closed or the process ends.
func (s *State) lock() (*os.File, error) {
	file, err := os.OpenFile(s.path(lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("another gateway is serving %s; stop it first: %w", s.dir, err)
	}
	return file, nil
}

// replaceFile writes a file of the folder so that a crash leaves the old content or the new.
func (s *State) replaceFile(name string, content []byte) error {
	file, err := os.CreateTemp(filepath.Dir(s.path(name)), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), s.path(name))
}

// ensureFile writes a file of the folder unless it exists.
func (s *State) ensureFile(name string, content []byte) error {
	if _, err := os.Lstat(s.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.replaceFile(name, content)
}

// localPrincipal names, in the log, whoever runs a local command. No token can have such a name.
func localPrincipal() string {
	if current, err := user.Current(); err == nil {
		return "local:" + current.Username
	}
	return "local:" + strconv.Itoa(os.Getuid())
}
