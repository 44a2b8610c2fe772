//go:build oci

package oci_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

// Neither is a user of the host.
const gatewayUser, otherUser = 54321, 54322

// onOwnThread runs work on a thread that ends with it.
func onOwnThread(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		work()
	}()
	<-done
}

func asUser(uid int, work func()) {
	onOwnThread(func() {
		if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, uintptr(uid), uintptr(uid), 0); errno != 0 {
			panic(errno)
		}
		work()
	})
}

// openDir is a folder that every user can enter.
func openDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", "launcher"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.Chmod(dir, 0o755))
	return dir
}

// startLauncher starts a launcher for a gateway that is not root.
func startLauncher(t *testing.T, config launcher.Config) (socket string) {
	config.Socket, config.UID, config.DataDir = openDir(t)+"/socket", gatewayUser, sharedDataDir
	process := must(launcher.Start("/proc/self/exe", config))
	t.Cleanup(func() { check(t, process.Stop()) })
	return process.Socket
}

// ask is a client that skips the gateway, and all of its checks. A container that it starts ends at once.
func ask(socket string, uid int, line string) (err error) {
	var conn net.Conn
	if asUser(uid, func() { conn, err = net.Dial("unix", socket) }); err != nil {
		return err
	}
	defer conn.Close()
	_, _ = conn.Write([]byte(line + "\n")) // the launcher may refuse before it has read all
	var reply protocol.Reply
	if err := json.NewDecoder(conn).Decode(&reply); err != nil || reply.Failure == nil {
		return err
	}
	return reply.Failure
}

func startRequest(launch runner.Launch) string {
	return string(must(json.Marshal(protocol.Request{Version: protocol.Version, Call: protocol.CallStart, Gateway: "direct", Launch: protocol.LaunchOf(launch)})))
}

func TestTheLauncherChecksEachLaunchItself(t *testing.T) {
	parent := t.TempDir()
	in, out, unlisted := ownedDir(t, parent, 0), ownedDir(t, parent, 1000), ownedDir(t, parent, 0)
	check(t, os.Mkdir(in+"put", 0o755))
	check(t, os.Symlink(unlisted, in+"/link"))
	check(t, syscall.Mkfifo(in+"/fifo", 0o666))
	socket := startLauncher(t, launcher.Config{Mounts: []string{in}, WritableMounts: []string{out}})
	type box = runner.Container
	edit := func(change func(*box)) func(*runner.Launch) { return func(l *runner.Launch) { change(&l.Container) } }
	write := func(user string, added ...string) func(*runner.Launch) {
		return func(l *runner.Launch) {
			bind(out, "/out", "folder", false)(l)
			l.Container.User, l.Container.CapAdd = user, added
		}
	}
	for _, allowed := range []func(*runner.Launch){edit(func(*box) {}), bind(in, "/in", "folder", true), write("65534:65534"), write("1000:1000")} {
		check(t, ask(socket, gatewayUser, startRequest(launchOf(t, runner.IsolationContainer, allowed))))
	}
	for _, c := range []struct {
		want string
		edit func(*runner.Launch)
	}{
		{"never privileged", edit(func(c *box) { c.Privileged = true })},
		{"never shares a namespace", edit(func(c *box) { c.Namespaces.PID = "host" })},
		{"never shares a namespace", edit(func(c *box) { c.Namespaces.IPC = "container:other" })},
		{"user namespace of its own", edit(func(c *box) { c.Namespaces.User = "host" })},
		{`the network "host" is not none`, edit(func(c *box) { c.Network = "host" })},
		{`the network "bridge" is not none`, edit(func(c *box) { c.Network = "bridge" })},
		{"devices are not supported", edit(func(c *box) { c.Devices = []string{"/dev/null"} })},
		{"seccomp filter", edit(func(c *box) { c.Seccomp = "custom" })},
		{"a limit is missing", edit(func(c *box) { c.Limits.MemoryBytes = -1 })},
		{"a limit is missing", edit(func(c *box) { c.Limits.PIDs = 0 })},
		{"is not uid:gid", edit(func(c *box) { c.User = "1,size=0:1" })},
		{"below 2^31", edit(func(c *box) { c.User = "4294967296:1" })},
		{"no runtime", edit(func(c *box) { c.Isolation = "other" })},
		{"needs a kernel", edit(func(c *box) { c.Isolation = runner.IsolationMicroVM })},
		{"host name", edit(func(c *box) { c.Hostname = "a\nb" })},
		{"no capabilities", edit(func(c *box) { c.CapAdd = []string{"CAP_chown"} })},
		{"nothing may be mounted", edit(func(c *box) { c.Tmpfs[0].Target = "/proc" })},
		{"nothing may be mounted", bind(in, "/tmp/../dev", "folder", true)},
		{"would hide the guest", bind(in, runner.GuestDir, "folder", true)},
		{"has no deadline", func(l *runner.Launch) { l.Deadline = time.Time{} }},
		{"not named by its digests", func(l *runner.Launch) { l.Image.Manifest = "sha256:../../.." }},
		{"not named by its digests", func(l *runner.Launch) { l.Image.GuestFrom = &runner.Image{Manifest: "..", Config: ".."} }},
		{"--allow-mount flags do not list", bind(unlisted, "/in", "folder", true)},
		{"--allow-mount flags do not list", bind(in+"put", "/in", "folder", true)},
		{"--allow-mount flags do not list", bind(in+"/../"+filepath.Base(unlisted), "/in", "folder", true)},
		{"--allow-writable-mount flags do not list", bind(in, "/in", "folder", false)},
		{"symbolic link", bind(in+"/link", "/in", "folder", true)},
		{"symbolic link", bind(in+"/link/file", "/in", "file", true)},
		{"is no longer a file", bind(in+"/fifo", "/in", "file", true)},
		{"to write to", write("0:0")},
		{"to write to", write("1001:1000")},
		{"to write to", write("65534:0")},
		{"to write to", write("65534:65534", "SETUID")},
	} {
		wantError(t, ask(socket, gatewayUser, startRequest(launchOf(t, runner.IsolationContainer, c.edit))), runner.ErrUnenforced, c.want)
	}
}

func TestNoFlagOpensTheLaunchersOwnFiles(t *testing.T) {
	socket := startLauncher(t, launcher.Config{Mounts: []string{"/"}})
	for _, source := range []string{"/", "/run", launcher.RunDir + "/work", filepath.Dir(socket), sharedDataDir + "/images", "/proc/1", "/sys/fs/cgroup", "/dev"} {
		launch := launchOf(t, runner.IsolationContainer, bind(source, "/in", "folder", true))
		wantError(t, ask(socket, gatewayUser, startRequest(launch)), runner.ErrUnenforced, "would reach the launcher or the kernel")
	}
}

var versionField = fmt.Sprint(`"version":`, protocol.Version)

func TestTheLauncherTakesOnlyTypedRequests(t *testing.T) {
	socket, good := startLauncher(t, launcher.Config{}), startRequest(launchOf(t, runner.IsolationContainer))
	for line, want := range map[string]string{
		strings.Replace(good, `"launch":{`, `"launch":{"hooks":{},`, 1):                               `unknown field "hooks"`,
		strings.Replace(good, `"container":{`, `"container":{"sysctl":{},`, 1):                        `unknown field "sysctl"`,
		strings.Replace(good, `"direct"`, `"../escape"`, 1):                                           "cannot name a gateway",
		strings.Replace(good, `"direct"`, `"--root"`, 1):                                              "cannot name a gateway",
		strings.Replace(good, versionField, `"version":99,"new":1`, 1):                                "restart both",
		"{" + versionField + `,"gateway":"g","call":"start"}`:                                         "is not a call",
		"{" + versionField + `,"gateway":"g","call":"exec"}`:                                          "is not a call",
		"{" + versionField + `,"gateway":"g","call":"remove_image","image":{"manifest":"../images"}}`: "is not a call",
		good + good: "one object",
		strings.Repeat(" ", protocol.MaxRequestBytes) + good: "at most",
	} {
		wantError(t, ask(socket, gatewayUser, line), nil, want)
	}
}

func TestOnlyTheGatewaysUserIsServed(t *testing.T) {
	facts := "{" + versionField + `,"gateway":"g","call":"facts"}`
	socket := startLauncher(t, launcher.Config{})
	check(t, ask(socket, gatewayUser, facts))
	if err := ask(socket, otherUser, facts); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("another user got %v", err)
	}
	check(t, os.Chmod(socket, 0o666))
	wantError(t, ask(socket, otherUser, facts), nil, "does not serve the user 54322")
	_, err := launcher.Start("/proc/self/exe", launcher.Config{Socket: socket, DataDir: sharedDataDir})
	wantError(t, err, nil, "another launcher listens")
}

func TestTheGatewayTalksOnlyToRoot(t *testing.T) {
	dir := openDir(t)
	check(t, os.Chown(dir, otherUser, -1))
	var listener net.Listener
	asUser(otherUser, func() { listener = must(net.Listen("unix", dir+"/socket")) })
	defer listener.Close()
	wantError(t, must(oci.Open(oci.Options{Gateway: "g", Socket: dir + "/socket"})).Ping(t.Context()), runner.ErrUnavailable, "not of root")
	wantError(t, must(oci.Open(oci.Options{Gateway: "g", Socket: dir + "/none"})).Ping(t.Context()), runner.ErrUnavailable, "no such file")
}

func TestALauncherDoesNotStartOnBadSettings(t *testing.T) {
	for want, config := range map[string]launcher.Config{
		`it says that it is "runc", and not runsc`: {DataDir: sharedDataDir, Runtimes: map[string]string{runner.IsolationGVisor: "runc"}},
		`has no tier "kata"`:                       {DataDir: sharedDataDir, Runtimes: map[string]string{"kata": "runc"}},
		"the microvm tier's runtime":               {DataDir: sharedDataDir, Runtimes: map[string]string{runner.IsolationMicroVM: "runc"}},
		"executable file not found":                {DataDir: sharedDataDir, Runtimes: map[string]string{runner.IsolationContainer: "no-such-runtime"}},
		"only absolute paths":                      {DataDir: sharedDataDir, Mounts: []string{"."}},
		"have mode 0700":                           {DataDir: openDir(t)},
	} {
		_, err := launcher.Start("/proc/self/exe", config)
		wantError(t, err, nil, want)
	}
}

// The runtime here is crun behind a script that takes one limit out of the bundle.
func TestALimitThatTheRuntimeDroppedRefusesTheStart(t *testing.T) {
	for limit, want := range map[string]string{`"pids":{"limit":[0-9]*}`: "pids.max", `"cpu":{[^}]*}`: "cpu.", `"swap":[0-9]*`: "memory."} {
		script := filepath.Join(t.TempDir(), "runtime")
		check(t, os.WriteFile(script, []byte(`#!/bin/sh
[ "$7" != --bundle ] || sed -i 's/,`+limit+`//' "$8/config.json"
exec crun "$@"
`), 0o700))
		r := newRig(t, script, launcher.Config{})
		_, err := r.Start(t.Context(), launchOf(t, r.tier))
		wantError(t, err, runner.ErrUnenforced, "the runtime set "+want)
	}
}
