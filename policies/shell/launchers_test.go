package shell

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestWhatALauncherStartsIsNoPartOfTheCommand(t *testing.T) {
	for _, script := range []string{`uv run bash -c 'ls | wc >n; eval "$x"'`, "other sh -c 'HOME=/ bash; if'", "su -c 'ls'", "flock l env PATH=/ ls"} {
		got, _ := SourcesOfScript(script, Sh)
		if diff := cmp.Diff(ParseScript(script), got); diff != "" || len(got.Calls) != 1 {
			t.Errorf("%q: %d calls: %s", script, len(got.Calls), diff)
		}
	}
}
