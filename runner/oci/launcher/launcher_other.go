//go:build !linux

package launcher

import (
	"errors"
	"log/slog"
	"os/exec"
)

var errNotLinux = errors.New("the launcher runs only on Linux")

func inNamespaces(*exec.Cmd) error { return errNotLinux }

// RunChild fails on this system.
func RunChild(*slog.Logger) error { return errNotLinux }

func cleanUpAfter(Config) {}
