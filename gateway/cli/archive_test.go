package cli

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func unpackHeaders(folder string, headers ...tar.Header) (skipped []string, err error) {
	source := tarStream(func(out *tar.Writer) (err error) {
		for _, header := range headers {
			err = errors.Join(err, out.WriteHeader(&header))
		}
		return err
	})
	defer source.Close()
	err = unpackFolder(source, folder, func(name string) { skipped = append(skipped, name) })
	return skipped, err
}

func TestUnpackingStaysInItsFolder(t *testing.T) {
	outside := t.TempDir()
	canary := filepath.Join(outside, "canary")
	if err := os.WriteFile(canary, []byte("kept"), 0o600); err != nil {
		t.Fatal(err)
	}
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755} }
	link := func(kind byte, target string) tar.Header {
		return tar.Header{Typeflag: kind, Name: "link", Linkname: target, Mode: 0o755}
	}
	for name, headers := range map[string][]tar.Header{
		"dots":             {file("../canary")},
		"an absolute name": {file(canary)},
		"through a link":   {link(tar.TypeSymlink, outside), file("link/canary")},
		"through dots":     {link(tar.TypeSymlink, ".."), file("link/canary")},
		"onto a link":      {link(tar.TypeSymlink, canary), file("link")},
		"a hard link":      {link(tar.TypeLink, "../canary")},
		"a link's link":    {link(tar.TypeSymlink, canary), {Typeflag: tar.TypeLink, Name: "hard", Linkname: "link", Mode: 0o755}},
	} {
		folder := filepath.Join(outside, "copy")
		_, _ = unpackHeaders(folder, headers...) // either a refusal or a name inside will do
		info, err := os.Stat(canary)
		if err != nil || info.Size() != 4 || info.Mode() != 0o600 || info.Sys().(*syscall.Stat_t).Nlink != 1 {
			t.Fatalf("%s: the canary is now %+v, %v", name, info, err)
		}
		if err := os.RemoveAll(folder); err != nil {
			t.Fatal(err)
		}
	}
}

func TestUnpackingGivesNoPrivilege(t *testing.T) {
	folder := t.TempDir()
	skipped, err := unpackHeaders(folder,
		tar.Header{Typeflag: tar.TypeDir, Name: "./closed/", Mode: 0o1557},
		tar.Header{Typeflag: tar.TypeReg, Name: "./closed/tool", Mode: 0o6777, Uid: 1234},
		tar.Header{Typeflag: tar.TypeChar, Name: "./device"}, tar.Header{Typeflag: tar.TypeFifo, Name: "./pipe"})
	if err != nil || !slices.Equal(skipped, []string{"./device", "./pipe"}) {
		t.Fatalf("skipped %q, %v", skipped, err)
	}
	for name, want := range map[string]fs.FileMode{"closed": fs.ModeDir | 0o755, "closed/tool": 0o755} {
		if info, err := os.Stat(filepath.Join(folder, name)); err != nil || info.Mode() != want || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
			t.Errorf("%s: %+v, %v", name, info, err)
		}
	}
	if _, err := unpackHeaders(folder, tar.Header{Typeflag: tar.TypeReg, Name: "closed"}); err == nil || !strings.Contains(err.Error(), "cannot overwrite directory") {
		t.Errorf("a file in place of a folder: %v", err)
	}
}

func TestAnArchiveThatBreaksOffIsAnError(t *testing.T) {
	source := tarStream(func(out *tar.Writer) error {
		return errors.Join(out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: "first"}), io.ErrUnexpectedEOF)
	})
	if err := unpackFolder(source, t.TempDir(), nil); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("unpacking: %v", err)
	}
	if _, err := io.ReadAll(packFolder(filepath.Join(t.TempDir(), "missing"), nil)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("packing: %v", err)
	}
}
