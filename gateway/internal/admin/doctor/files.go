package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
	"mvdan.cc/sh/v3/syntax"
)

// lowDiskBytes is the free space below which the doctor warns.
const lowDiskBytes = 2 << 30

// Modes checks that only its owner can read the state folder and its private
// keys, and that no other user can write to them. Secrets are private files kept elsewhere.
func Modes(dir string, secrets ...string) []Finding {
	var found []Finding
	forbid := func(path string, bits fs.FileMode, meaning, chmod string) {
		// A symbolic link is judged by its target's mode. Other checks report missing files.
		if info, err := os.Stat(path); err == nil && info.Mode()&bits != 0 && (info.Mode()&fs.ModeSticky == 0 || path == dir) {
			found = append(found, Failed("modes", fmt.Sprintf("%s has mode %04o: %s", path, info.Mode().Perm(), meaning),
				fmt.Sprintf("chmod %s %s", chmod, shellQuote(path))))
		}
	}
	forbid(dir, 0o077, "whoever can read it is an administrator", "700")
	for child, parent := dir, filepath.Dir(dir); parent != child; child, parent = parent, filepath.Dir(parent) {
		forbid(parent, 0o002, "anyone can put another state folder in this one's place", "o-w")
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case path == dir:
		case err != nil && !os.IsNotExist(err):
			found = append(found, Failed("modes", err.Error(), "give it to the state folder's owner"))
		case err == nil && strings.Contains(strings.ToLower(entry.Name())+".", ".key.") && !entry.IsDir():
			secrets = append(secrets, path)
		case errors.Is(unix.Access(path, unix.W_OK), unix.EROFS): // as a mounted ConfigMap is, whatever its mode
		default:
			forbid(path, 0o002, "anyone can change it", "o-w")
		}
		return nil
	})
	slices.Sort(secrets)
	for _, path := range slices.Compact(secrets) {
		forbid(path, 0o077, "others can read a private key", "600")
	}
	return orPassed(found, "modes", "the state folder and its keys are private")
}

// shellQuote makes a path safe to paste into a shell.
func shellQuote(path string) string {
	if word, err := syntax.Quote(path, syntax.LangBash); err == nil {
		return word
	}
	return strconv.Quote(path)
}

// User checks that the gateway has a user of its own. Owner is the uid that owns
// the state folder, and holdsToken says that this environment has a client's token.
func User(owner, self int, holdsToken bool) Finding {
	const fix = "run serve as a system user of its own that owns the state folder, and give agents a token and no access to that folder or the engine"
	firstLoginUID := 1000
	if runtime.GOOS == "darwin" {
		firstLoginUID = 501
	}
	switch {
	case owner != self:
		return Failed("user", fmt.Sprintf("the state folder belongs to uid %d, and this is uid %d", owner, self),
			fmt.Sprintf("run doctor as that user, so that it sees what serve sees: sudo -u '#%d' sallyport doctor", owner))
	case holdsToken:
		return Warned("user", "SALLYPORT_TOKEN is set for the state folder's owner; an agent that runs as this user is an administrator", fix)
	case owner == 0:
		return Warned("user", "the state folder belongs to root; an agent that runs as root is an administrator", fix)
	case owner >= firstLoginUID && owner < 60000: // systemd's own users lie above
		return Warned("user", fmt.Sprintf("the state folder belongs to uid %d, a person's account; an agent that runs as this user is an administrator", owner), fix)
	}
	return Passed("user", "the state folder belongs to the system user %d", owner)
}

// Disk checks that a folder's disk has at least minBytes free.
func Disk(check, dir string, minBytes int64, fix string) Finding {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(dir, &disk); err != nil {
		return Warned(check, fmt.Sprintf("the free space of %s is unknown: %v", dir, err), "check it with df, on the machine that holds it")
	}
	free := int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // the field's type depends on the system
	detail := fmt.Sprintf("%s has %s free", dir, units.BytesSize(float64(free)))
	switch {
	case free < minBytes:
		return Failed(check, detail+", too little for new work", fix)
	case free < lowDiskBytes:
		return Warned(check, detail, fix)
	}
	return Passed(check, "%s", detail)
}

// Sockets checks that the engine is not open to every user. plainAddress is set if it listens on TCP without TLS.
func Sockets(plainAddress string, sockets []string) []Finding {
	var found []Finding
	if plainAddress != "" {
		found = append(found, Failed("engine.access", "the engine listens at "+plainAddress+" without TLS, and whoever reaches it is an administrator",
			"use its Unix socket, or TLS with DOCKER_TLS_VERIFY and DOCKER_CERT_PATH"))
	}
	for _, socket := range sockets {
		if info, err := os.Lstat(socket); err == nil && info.Mode()&fs.ModeSocket != 0 && info.Mode()&0o002 != 0 && worldSearchable(socket) {
			found = append(found, Failed("engine.access", "every user can reach the engine at "+socket+", and so is an administrator", "chmod 660 "+shellQuote(socket)))
		}
	}
	return orPassed(found, "engine.access", "the engine is not open to every user")
}

// worldSearchable reports whether any user may pass through the folders above path.
func worldSearchable(path string) bool {
	parent := filepath.Dir(path)
	info, err := os.Stat(parent)
	return parent == path || (err == nil && info.Mode()&0o001 != 0 && worldSearchable(parent))
}
