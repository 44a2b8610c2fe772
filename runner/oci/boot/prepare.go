package boot

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/cavaliergopher/cpio"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/vminit"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

// module is a driver, not compressed.
type module struct {
	name    string
	content []byte
}

// Prepare stores a kernel, and an initial disk made of its modules and the guest's program. It returns the machine, with no accelerator and not yet measured.
// The same files always give the same digests. Nothing changes for a gateway until [Save].
func Prepare(dir, kernelPath, guestPath string) (vm runner.VM, err error) {
	k, err := readKernel(kernelPath)
	if err != nil {
		return vm, err
	}
	modules, err := k.modules()
	if err != nil {
		return vm, err
	}
	vm.KernelRelease, vm.KernelMemoryBytes = k.release, runner.MaxKernelMemoryBytes
	if vm.Kernel, err = store(dir, k.content); err != nil {
		return vm, err
	}
	vm.Initrd, err = storeInitrd(dir, modules, guestPath)
	return vm, err
}

// WithGuest is [Prepare] for the kernel of a machine that was prepared before, whose own package may be gone.
func WithGuest(dir string, vm runner.VM, guestPath string) (runner.VM, error) {
	initrd, err := readVerified(dir, vm.Initrd)
	if err != nil {
		return vm, err
	}
	var modules []module
	for files := cpio.NewReader(bytes.NewReader(initrd)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return vm, err
		}
		if folder, file := path.Split("/" + header.Name); folder == vminit.ModulesDir+"/" {
			var m module
			_, m.name, _ = strings.Cut(file, "-")
			if m.content, err = io.ReadAll(files); err != nil {
				return vm, err
			}
			modules = append(modules, m)
		}
	}
	vm.Initrd, err = storeInitrd(dir, modules, guestPath)
	return vm, err
}

func storeInitrd(dir string, modules []module, guestPath string) (digest string, err error) {
	guest, err := readLimited(guestPath)
	if err != nil {
		return "", err
	}
	var initrd bytes.Buffer
	files := cpio.NewWriter(&initrd)
	add := func(name string, mode cpio.FileMode, content []byte) {
		if err == nil {
			err = files.WriteHeader(&cpio.Header{Name: strings.TrimPrefix(name, "/"), Mode: mode, Size: int64(len(content))})
		}
		if err == nil {
			_, err = files.Write(content)
		}
	}
	add(vminit.InitPath, cpio.TypeReg|0o555, guest)
	add(vminit.ModulesDir, cpio.TypeDir|0o700, nil)
	for i, m := range modules {
		add(fmt.Sprintf("%s/%03d-%s", vminit.ModulesDir, i, m.name), cpio.TypeReg|0o400, m.content)
	}
	if err := errors.Join(err, files.Close()); err != nil {
		return "", fmt.Errorf("making the initial disk: %w", err)
	}
	return store(dir, initrd.Bytes())
}

func readLimited(name string) ([]byte, error) {
	// A pipe or a device might never end.
	if info, err := os.Stat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > protocol.MaxBootFileBytes {
		return nil, fmt.Errorf("%s is not a file of at most %d MiB", name, protocol.MaxBootFileBytes>>20)
	}
	return os.ReadFile(name)
}
