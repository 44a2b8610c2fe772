package runner

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func systemFiles(c Container, passwd, group string) map[string]string {
	files := map[string]string{}
	for name, content := range c.SystemFiles(func(path string) []byte {
		return []byte(map[string]string{PasswdFile: passwd, GroupFile: group}[path])
	}) {
		files[name] = string(content)
	}
	return files
}

func TestTheUserGetsANameAndAHome(t *testing.T) {
	const root, nobody = "root:x:0:0:root:/root:/bin/bash\n", "nobody:x:65534:65534:nobody:%s:/usr/sbin/nologin\n"
	for _, c := range []struct{ name, user, passwd, group, wantPasswd, wantGroup string }{
		{"root as it is", "0:0", root, "root:x:0:\n", "", ""},
		{"a home", "65534:65534", fmt.Sprintf(nobody, "/nonexistent") + root, "nogroup:x:65534:", fmt.Sprintf(nobody, "/tmp") + root, ""},
		{"no files", "0:0", "", "", "root:x:0:0::/root:/bin/sh\n", "root:x:0:\n"},
		{"the name is taken", "7:8", "sandbox:x:1:1::/:", "#g:x:8:\n", "sandbox:x:1:1::/:\nsandbox2:x:7:8::/tmp:/bin/sh\n", "#g:x:8:\nsandbox:x:8:\n"},
		{"too long", "7:8", strings.Repeat("\n", MaxSystemFileBytes+1), "g:x:8:", "", ""},
		{"no ids", "root", root, "", "", ""},
	} {
		if got := systemFiles(Container{User: c.user}, c.passwd, c.group); got[PasswdFile] != c.wantPasswd || got[GroupFile] != c.wantGroup {
			t.Errorf("%s: got %.200q", c.name, got)
		}
	}
}

func TestSystemFilesYieldToMounts(t *testing.T) {
	c := Container{Hostname: "box", Mounts: []Mount{{Type: "bind", Source: "/a", Target: "/etc/resolv.conf"}, {Type: "volume", Target: "/etc"}}}
	if diff := cmp.Diff(map[string]string{"/etc/hosts": localHosts + "127.0.0.1\tbox\n", "/etc/hostname": "box\n"}, systemFiles(c, "", "")); diff != "" {
		t.Error(diff)
	}
}

func TestOnlineCPUsAreTheShare(t *testing.T) {
	for millicores, want := range map[int64]string{500: "0\n", 1001: "0-1\n", 7000: "0-6\n", 7001: "", 64000: ""} {
		if got := (Container{Limits: ContainerLimits{Millicores: millicores}}).OnlineCPUs(8); string(got) != want {
			t.Errorf("%d millicores: got %q, want %q", millicores, got, want)
		}
	}
}

// checkPasswd requires that at most one line is changed or added, that it is the user's, and that a second pass changes nothing.
func checkPasswd(t *testing.T, passwd string) {
	c := Container{User: "7:7"}
	got, changed := systemFiles(c, passwd, "")[PasswdFile]
	if !changed {
		return
	}
	before, differences := strings.Split(passwd, "\n"), 0
	for i, line := range strings.Split(strings.TrimSuffix(got, "\n"), "\n") {
		if i >= len(before) || line != before[i] {
			if fields := strings.Split(line, ":"); len(fields) != 7 || fields[2] != "7" || fields[5] != "/tmp" {
				t.Errorf("%q got the line %q", passwd, line)
			}
			differences++
		}
	}
	if _, again := systemFiles(c, got, "")[PasswdFile]; again || differences != 1 {
		t.Errorf("%q became %q", passwd, got)
	}
}

func TestAnyPasswdFileIsChangedOnlyForTheUser(t *testing.T) {
	random, parts := rand.New(rand.NewPCG(1, 2)), []string{":", "\n", "7", "#", "sandbox", "u:x:7:7::/h:/bin/sh", "v:x:8:8::/h:\n", "\x00"}
	for range 2000 {
		var passwd strings.Builder
		for range random.IntN(12) {
			passwd.WriteString(parts[random.IntN(len(parts))])
		}
		checkPasswd(t, passwd.String())
	}
}

func FuzzSystemFiles(f *testing.F) {
	for _, seed := range []string{"", "u:x:7:7::/h:/bin/sh\n", "sandbox:::\n+:x:7::::"} {
		f.Add(seed)
	}
	f.Fuzz(checkPasswd)
}
