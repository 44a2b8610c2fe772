package boot

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

const (
	// builtInFile lists the modules that are part of the kernel's own file.
	builtInFile    = "modules.builtin"
	maxModuleBytes = 32 << 20
	maxModules     = 64
)

// moduleSet gathers modules, each after those that it depends on.
type moduleSet struct {
	// files has the path of each module by its name, and done the names that need no more work.
	files  map[string]string
	done   map[string]bool
	sorted []module
}

// moduleName returns "" for a file that is no module.
func moduleName(file string) string {
	name, _, ok := strings.Cut(filepath.Base(file), ".ko")
	if !ok {
		return ""
	}
	return strings.ReplaceAll(name, "-", "_")
}

// modules returns those that a machine needs and that are not built in. It does not need the lists that depmod makes, which an unpacked package lacks.
func (k kernel) modules() ([]module, error) {
	dir, err := k.moduleDir()
	if err != nil {
		return nil, err
	}
	builtIn, err := readLimited(filepath.Join(dir, builtInFile))
	if err != nil {
		return nil, err
	}
	s := &moduleSet{files: map[string]string{}, done: map[string]bool{}}
	for file := range strings.FieldsSeq(string(builtIn)) {
		s.done[moduleName(file)] = true
	}
	err = filepath.WalkDir(filepath.Join(dir, "kernel"), func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			s.files[moduleName(file)] = file
		}
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	needed := []string{"virtio_mmio", "virtio_blk", "virtio_console", "overlay", "ext4"}
	// In older kernels ext4 asks for its checksum by name, so it is not among its dependencies.
	if s.files["crc32c_generic"] != "" {
		needed = append([]string{"crc32c_generic"}, needed...)
	}
	for _, name := range needed {
		if err := s.add(name); err != nil {
			return nil, fmt.Errorf("the modules in %s: %w", dir, err)
		}
	}
	return s.sorted, nil
}

func (s *moduleSet) add(name string) error {
	switch {
	case s.done[name]:
		return nil
	case s.files[name] == "":
		return fmt.Errorf("%.64s is missing, and a virtual machine needs it; use the distribution's cloud or generic kernel", name)
	case len(s.sorted) >= maxModules:
		return fmt.Errorf("more than %d would be needed", maxModules)
	}
	s.done[name] = true
	content, err := readModule(s.files[name])
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(s.files[name]), err)
	}
	needed, err := dependencies(content)
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(s.files[name]), err)
	}
	for _, other := range needed {
		if err := s.add(other); err != nil {
			return err
		}
	}
	s.sorted = append(s.sorted, module{name + ".ko", content})
	return nil
}

func readModule(file string) ([]byte, error) {
	stored, err := readLimited(file)
	if err != nil {
		return nil, err
	}
	var content io.Reader = bytes.NewReader(stored)
	switch filepath.Ext(file) {
	case ".xz":
		content, err = xz.NewReader(content)
	case ".gz":
		content, err = gzip.NewReader(content)
	case ".zst":
		content, err = zstd.NewReader(content, zstd.WithDecoderConcurrency(1))
	}
	if err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(io.LimitReader(content, maxModuleBytes+1))
	if len(plain) > maxModuleBytes {
		return nil, fmt.Errorf("it has more than %d MiB", maxModuleBytes>>20)
	}
	return plain, err
}

func dependencies(content []byte) (names []string, err error) {
	object, err := elf.NewFile(bytes.NewReader(content))
	if err != nil || object.Section(".modinfo") == nil {
		return nil, errors.New("it is not a kernel module")
	}
	info, err := io.ReadAll(io.LimitReader(object.Section(".modinfo").Open(), maxModuleBytes))
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			names = strings.Split(strings.ReplaceAll(list, "-", "_"), ",")
		}
	}
	return names, err
}
