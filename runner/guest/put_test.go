package guest_test

import (
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
)

func TestPutKeepsAMode(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		succeed(t, sandbox, shell("touch tool named closed setuid; chmod 775 tool named; chmod 0 closed; chmod 4755 setuid; ln -s tool link"))
		for name, want := range map[string]fs.FileMode{"tool": 0o775, "closed": 0, "setuid": 0o755, "link": 0o640, "new": 0o640, "named": 0o640} {
			must(t, sandbox.Put(t.Context(), runner.Entry{Path: name, Mode: 0o640, KeepMode: name != "named"}, strings.NewReader("x")))
			entry, err := sandbox.Stat(t.Context(), name)
			must(t, err)
			equal(t, "the mode of "+name, entry.Mode, want)
		}
		equal(t, "files with a setuid bit", succeed(t, sandbox, command("find", "-perm", "-4000")), "")
	})
}

func TestTheCallerCanRefuseACollectedFile(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		var sizes []int64
		got := run(t, sandbox, shell("printf 123 >a; head -c 900000 /dev/zero >b").with(func(j *job) {
			j.Collect, j.Collecting = []string{"*"}, func(size int64) error {
				if sizes = append(sizes, size); size > 100 {
					return errors.New("no room")
				}
				return nil
			}
		}))
		if got.Status != runner.StatusCancelled || len(got.Files) != 1 || len(sizes) != 2 || sizes[0] != 4 || sizes[1] != 900_001 {
			t.Errorf("got %+v after the sizes %v", got.Result, sizes)
		}
		equal(t, "files afterwards", succeed(t, sandbox, command("ls")), "a\nb\n")
	})
}
