package boot

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cavaliergopher/cpio"
	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/sallyport-dev/sallyport/runner"
)

const release = "6.12.1-cloud"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// bzImage has only the header of a kernel.
func bzImage(version string) []byte {
	image := make([]byte, 0x400)
	copy(image[offsetMagic:], "HdrS")
	binary.LittleEndian.PutUint16(image[offsetVersion:], uint16(len(image)-versionBase))
	image[offsetFlags] = flag64Bit
	return append(image, version+" (builder@example) #1 SMP\x00"...)
}

// moduleFile is an object that has only a module's description.
func moduleFile(depends string) []byte {
	const names, headerBytes, sectionBytes = "\x00.shstrtab\x00.modinfo\x00", 64, 64
	info, start := "license=GPL\x00depends="+depends+"\x00", uint64(headerBytes+3*sectionBytes)
	file := must(binary.Append(nil, binary.LittleEndian, elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1},
		Type: uint16(elf.ET_REL), Version: 1, Shoff: headerBytes, Shentsize: sectionBytes, Shnum: 3, Shstrndx: 1}))
	file = must(binary.Append(file, binary.LittleEndian, []elf.Section64{{},
		{Name: 1, Type: uint32(elf.SHT_STRTAB), Off: start, Size: uint64(len(names))},
		{Name: 11, Type: uint32(elf.SHT_PROGBITS), Off: start + uint64(len(names)), Size: uint64(len(info))}}))
	return append(file, names+info...)
}

func compressed(content []byte, open func(io.Writer) io.WriteCloser) []byte {
	var out bytes.Buffer
	w := open(&out)
	_, _ = must(w.Write(content)), w.Close()
	return out.Bytes()
}

// unpack writes a kernel's package as a distribution lays it out, after an edit.
func unpack(t *testing.T, kernelFile, moduleDir string, edit func(files map[string][]byte)) (root string) {
	t.Helper()
	modules := map[string][]byte{
		builtInFile:                     []byte("\ufeffkernel/a.ko\r\n\r\nkernel/fs/ext4/ext4.ko\r\nkernel/drivers/virtio/virtio-ring.ko\r\n"),
		"kernel/virtio.ko":              moduleFile(""),
		"kernel/unused.ko":              moduleFile("missing"),
		"kernel/a/virtio_mmio.ko.xz":    compressed(moduleFile("virtio,virtio-ring"), func(w io.Writer) io.WriteCloser { return must(xz.NewWriter(w)) }),
		"kernel/a/virtio_blk.ko.zst":    compressed(moduleFile("virtio"), func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w)) }),
		"kernel/b/virtio-console.ko.gz": compressed(moduleFile("virtio_console"), func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }),
		"kernel/overlay.ko":             moduleFile(""),
		"/kernel":                       bzImage(release),
	}
	edit(modules)
	root = filepath.Join(t.TempDir(), "a [folder]")
	for name, content := range modules {
		if name = filepath.Join(root, moduleDir, name); strings.HasSuffix(name, "/kernel") {
			name = filepath.Join(root, kernelFile)
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, content, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func debian(t *testing.T, edit func(map[string][]byte)) string {
	return unpack(t, "boot/vmlinuz-"+release, "lib/modules/"+release, edit)
}

func unchanged(map[string][]byte) {}

func guestFile(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "guest")
	must(0, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func TestEveryLayoutGivesTheSameMachine(t *testing.T) {
	dir, guest := t.TempDir(), guestFile(t, "guest")
	root := debian(t, unchanged)
	want := must(Prepare(dir, root, guest))
	var names []string
	for files := cpio.NewReader(bytes.NewReader(must(readVerified(dir, want.Initrd)))); ; {
		header, err := files.Next()
		if err != nil {
			break
		}
		if names = append(names, header.Name); strings.HasSuffix(header.Name, ".ko") && !bytes.HasPrefix(must(io.ReadAll(files)), []byte(elf.ELFMAG)) {
			t.Errorf("%s is still compressed", header.Name)
		}
	}
	if diff := cmp.Diff(strings.Fields(`init modules modules/000-virtio.ko modules/001-virtio_mmio.ko modules/002-virtio_blk.ko
		modules/003-virtio_console.ko modules/004-overlay.ko`), names); diff != "" || want.KernelRelease != release || want.Kernel != digestOf(bzImage(release)) {
		t.Errorf("%+v has (-want +got):\n%s", want, diff)
	}
	link := filepath.Join(t.TempDir(), "vmlinuz")
	must(0, os.Symlink(root+"/boot/vmlinuz-"+release, link))
	const merged = "usr/lib/modules/" + release
	for _, path := range []string{root + "/boot/vmlinuz-" + release, link, unpack(t, "boot/vmlinuz-linux", merged, unchanged) + "/boot/vmlinuz-linux",
		unpack(t, merged+"/vmlinuz", merged, unchanged)} {
		if got, err := Prepare(t.TempDir(), path, guest); err != nil || got != want {
			t.Errorf("%s: got %+v and %v", path, got, err)
		}
	}
}

func TestAKernelThatCannotServeIsRefusedWithTheCause(t *testing.T) {
	set := func(name string, content []byte) string {
		return debian(t, func(files map[string][]byte) { files[name] = content })
	}
	without := func(name string) string { return debian(t, func(files map[string][]byte) { delete(files, name) }) }
	for _, c := range []struct{ path, want string }{
		{"/no/such/kernel", "no such file"},
		{os.DevNull, "is not a file of at most 128 MiB"},
		{t.TempDir(), "has no kernel"},
		{set("../../../boot/vmlinuz-other", nil), "has several kernels"},
		{set("/kernel", nil), "is not a kernel for x86-64"},
		{set("/kernel", []byte("!<arch>\ndebian-binary"+strings.Repeat(" ", 999))), "unpack its package first"},
		{set("/kernel", bzImage("../../etc")), "does not say which release"},
		{set("/kernel", bzImage("5.10.0-1")), "is Linux 5.10.0-1, and a virtual machine needs 5.14"},
		{without(builtInFile), "the modules of Linux " + release + " are not in"},
		{without("kernel/virtio.ko"), "virtio is missing"},
		{set("kernel/overlay.ko", []byte("text")), "overlay.ko: it is not a kernel module"},
		{set("kernel/a/virtio_mmio.ko.xz", []byte("not the start of an xz file")), "virtio_mmio.ko.xz: xz"},
		{set("kernel/a/virtio_blk.ko.zst", compressed(make([]byte, maxModuleBytes+1), func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w)) })), "more than 32 MiB"},
	} {
		dir := t.TempDir()
		if _, err := Prepare(dir, c.path, guestFile(t, "guest")); err == nil || !strings.Contains(err.Error(), c.want) || len(must(os.ReadDir(dir))) > 0 {
			t.Errorf("got %v, want %q and no file", err, c.want)
		}
	}
}

func TestANewGuestNeedsOnlyTheStoredFiles(t *testing.T) {
	dir, root := t.TempDir(), debian(t, unchanged)
	if _, err := Load(dir); !errors.Is(err, ErrNotPrepared) {
		t.Errorf("a new folder: %v", err)
	}
	var all []runner.VM
	vm := must(Prepare(dir, root, guestFile(t, "first")))
	for _, guest := range []string{"first", "second", "third"} {
		want := must(Prepare(t.TempDir(), root, guestFile(t, guest)))
		vm, want.Accelerator = must(WithGuest(dir, vm, guestFile(t, guest))), runner.AcceleratorKVM
		vm.Accelerator = runner.AcceleratorKVM
		if must(0, Save(dir, vm)); must(Load(dir)) != want {
			t.Errorf("got %+v, want %+v", vm, want)
		}
		all = append(all, vm)
	}
	if first, second := Verify(dir, all[0]), Verify(dir, all[1]); !errors.Is(first, os.ErrNotExist) || second != nil {
		t.Errorf("the machine before the last: %v; the last: %v", first, second)
	}
	must(0, os.WriteFile(filepath.Join(dir, fileName(vm.Initrd)), []byte("other"), 0o600))
	if _, err := WithGuest(dir, vm, guestFile(t, "fourth")); err == nil || !strings.Contains(err.Error(), "has been changed") {
		t.Errorf("a changed initial disk: %v", err)
	}
	for _, record := range []string{"", "{}", `{"kernel": "../x", "initrd": "` + vm.Initrd + `", "accelerator": "kvm"}`} {
		must(0, os.WriteFile(filepath.Join(dir, recordFile), []byte(record), 0o600))
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), "is damaged") {
			t.Errorf("the record %q: %v", record, err)
		}
	}
}

func checkParsers(t *testing.T, content []byte) {
	if got, err := parseRelease(content); err == nil && (strings.ContainsAny(got, "/ \x00\n") || !bytes.Contains(content, []byte(got))) {
		t.Errorf("got the release %q", got)
	}
	if names, err := dependencies(content); err == nil && strings.ContainsAny(strings.Join(names, ""), ",\x00") {
		t.Errorf("got the dependencies %q", names)
	}
}

func TestDamagedFilesAreReadOrRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, whole := range [][]byte{bzImage(release), moduleFile("a,b")} {
		for range 2000 {
			content := bytes.Clone(whole)
			for range 8 {
				content[random.IntN(len(content))] = byte(random.Uint32())
			}
			checkParsers(t, content[:random.IntN(len(content))])
			checkParsers(t, content)
		}
	}
}

func FuzzKernelFiles(f *testing.F) {
	f.Add(bzImage(release))
	f.Add(moduleFile("a,b"))
	f.Fuzz(checkParsers)
}
