package boot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Offsets in a bzImage, from Linux's x86 boot protocol.
const (
	offsetMagic   = 0x202
	offsetVersion = 0x20e
	offsetFlags   = 0x236
	// versionBase is added to the pointer at offsetVersion.
	versionBase = 0x200
	flag64Bit   = 1
)

// A release becomes part of a path, and of the record.
var releasePattern = regexp.MustCompile(`^[0-9]+\.[0-9]+[0-9A-Za-z._+~-]{0,61}$`)

// kernel is a distribution's, at the path that was given.
type kernel struct {
	path, release string
	content       []byte
}

// readKernel takes the kernel's file, or the folder into which its package was unpacked.
func readKernel(name string) (k kernel, err error) {
	if k.path, err = findKernel(name); err != nil {
		return k, err
	}
	if k.content, err = readLimited(k.path); err != nil {
		return k, err
	}
	if k.release, err = parseRelease(k.content); err != nil {
		return k, fmt.Errorf("%s %w", name, err)
	}
	return k, nil
}

func findKernel(name string) (string, error) {
	resolved, err := filepath.EvalSymlinks(name)
	if err == nil {
		resolved, err = filepath.Abs(resolved)
	}
	if err != nil {
		return "", fmt.Errorf("the kernel: %w", err)
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return resolved, err
	}
	for _, pattern := range []string{"vmlinuz*", "boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz", "lib/modules/*/vmlinuz"} {
		switch found, _ := fs.Glob(os.DirFS(resolved), pattern); { // the patterns are well formed
		case len(found) == 1:
			return filepath.Join(resolved, found[0]), nil
		case len(found) > 1:
			return "", fmt.Errorf("%s has several kernels; name one of %s", name, strings.Join(found, ", "))
		}
	}
	return "", fmt.Errorf("%s has no kernel; name a file such as /boot/vmlinuz-VERSION", name)
}

// parseRelease returns what "uname -r" would print. Its errors continue a sentence about the file.
func parseRelease(image []byte) (string, error) {
	if len(image) <= offsetFlags || string(image[offsetMagic:offsetMagic+4]) != "HdrS" || image[offsetFlags]&flag64Bit == 0 {
		return "", errors.New(`is not a kernel for x86-64; name a file such as /boot/vmlinuz-VERSION, or unpack its package first, as with "dpkg -x"`)
	}
	start := min(int(binary.LittleEndian.Uint16(image[offsetVersion:]))+versionBase, len(image))
	text, _, _ := bytes.Cut(image[start:], []byte{0})
	word, _, _ := bytes.Cut(text, []byte(" "))
	if !releasePattern.Match(word) {
		return "", errors.New("does not say which release of Linux it is")
	}
	var major, minor int
	_, _ = fmt.Sscanf(string(word), "%d.%d", &major, &minor) // what cannot be read counts as too old
	if slices.Compare([]int{major, minor}, []int{5, 14}) < 0 {
		return "", fmt.Errorf("is Linux %s, and a virtual machine needs 5.14 or later", word)
	}
	return string(word), nil
}

// moduleDir is beside the kernel's file, or under the root whose boot folder holds that.
func (k kernel) moduleDir() (string, error) {
	here := filepath.Dir(k.path)
	places := []string{here}
	for _, root := range []string{here, filepath.Dir(here)} {
		places = append(places, filepath.Join(root, "lib/modules", k.release), filepath.Join(root, "usr/lib/modules", k.release))
	}
	for _, dir := range places {
		if _, err := os.Stat(filepath.Join(dir, builtInFile)); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("the modules of Linux %s are not in %s; install or unpack them with the kernel", k.release, places[len(places)-2])
}
