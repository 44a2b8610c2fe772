// Package state opens a state folder: its configuration, log, images and back end.
// The gateway and the local commands share it. Whoever can read the folder is an administrator.
package state

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/sallyport-dev/sallyport/gateway/internal/atomicfile"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/runner"
)

// What a state folder holds.
const (
	ConfigFile      = "config.yaml"
	IdentityFile    = "id"
	lockFile        = "serve.lock"
	SandboxFile     = "sandbox.json"
	KeysDir         = "keys"
	TrustDir        = "trust"
	PoliciesDir     = "policies"
	ContractsDir    = "contracts"
	ImagesDir       = "images"
	DisksDir        = "disks"
	MicroVMDir      = "microvm"
	DisksKeyFile    = "keys/disks.key"
	ImageKeyFile    = "keys/image.key"
	ImagePublicFile = "keys/image.pub"
)

// Folder is an opened state folder. It holds nothing that needs closing.
type Folder struct {
	// Dir is absolute, with its symbolic links resolved.
	Dir    string
	Config config.Config
	Logger *slog.Logger
	// TrialVM, if not nil, stands in for the virtual machine that the folder has.
	TrialVM *runner.VM

	live atomic.Pointer[config.Live]
}

// Live returns the settings that reload, as they are now. Config keeps those with which the folder was opened.
func (f *Folder) Live() *config.Live {
	if f.live.Load() == nil {
		f.live.CompareAndSwap(nil, f.Config.Live(f.Dir))
	}
	return f.live.Load()
}

// SetLive puts reloaded settings into effect.
func (f *Folder) SetLive(live *config.Live) { f.live.Store(live) }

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

// Open reads a state folder's configuration. The logger may be nil.
func Open(dir string, logger *slog.Logger) (*Folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := &Folder{Dir: request.ResolvePath(dir), Logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}
	f.Config, err = config.Load(f.Path(ConfigFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf(`%s is not a state folder: it has no %s; make it with "sallyport init", or name another with --dir`, dir, ConfigFile)
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Path resolves a name that is relative to the folder. An empty name stays empty.
func (f *Folder) Path(name string) string { return config.ResolvePath(f.Dir, name) }

// Parser parses requests under the configured languages and caches.
func (f *Folder) Parser() request.Parser {
	return request.Parser{Languages: f.Config.Languages, Caches: f.Live().Caches}
}

// OpenLedger opens the log for writing.
func (f *Folder) OpenLedger(ctx context.Context) (*ledger.Ledger, error) {
	return ledger.Open(ctx, ledger.Options{StateDir: f.Dir, DatabaseURL: f.Config.Database.URL, Log: f.Logger, MinFreeBytes: int64(f.Config.Audit.MinFree)})
}

// WithLedger opens the log for the duration of one local command.
func WithLedger[T any](ctx context.Context, f *Folder, use func(*ledger.Ledger) (T, error)) (T, error) {
	log, err := f.OpenLedger(ctx)
	if err != nil {
		var none T
		return none, err
	}
	result, err := use(log)
	return result, errors.Join(err, log.Close())
}

// CheckPrivate fails if other users can read the folder.
func (f *Folder) CheckPrivate() error {
	info, err := os.Stat(f.Dir)
	if err != nil {
		return err
	}
	if info.Mode().Perm()&0o077 != 0 {
		return fmt.Errorf("the state folder has mode %04o, and whoever can read it is an administrator; run: chmod 700 %q", info.Mode().Perm(), f.Dir)
	}
	return nil
}

// Lock makes this process the folder's one gateway, until the file is closed or the process ends.
func (f *Folder) Lock() (*os.File, error) {
	file, err := os.OpenFile(f.Path(lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("another gateway is serving %s; stop it first: %w", f.Dir, err)
	}
	return file, nil
}

// ReplaceFile writes a file of the folder atomically and durably, with mode 0600.
func (f *Folder) ReplaceFile(name string, content []byte) error {
	return atomicfile.Write(f.Path(name), content)
}

// EnsureFile writes a file of the folder unless it exists.
func (f *Folder) EnsureFile(name string, content []byte) error {
	if _, err := os.Lstat(f.Path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.ReplaceFile(name, content)
}

// LocalPrincipal names, in the log, whoever runs a local command. No token can have such a name.
func LocalPrincipal() string {
	if current, err := user.Current(); err == nil {
		return "local:" + current.Username
	}
	return "local:" + strconv.Itoa(os.Getuid())
}

// KeyPair loads the configured TLS certificate.
func (f *Folder) KeyPair() (tls.Certificate, error) {
	certFile, keyFile := f.Path(f.Config.TLS.Cert), f.Path(f.Config.TLS.Key)
	certificate, err := textfile.Read(certFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("tls.cert: %w", err)
	}
	key, err := textfile.Read(keyFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("tls.key: %w", err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("%s with %s: %w", certFile, keyFile, err)
	}
	return pair, nil
}
