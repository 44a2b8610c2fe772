package admission

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// listedTree stands in for a guest, which may list what no file system could hold.
type listedTree struct {
	runner.Sandbox
	folders map[string][]runner.Entry
}

func (listedTree) Stat(context.Context, string) (runner.Entry, error) {
	return runner.Entry{Mode: fs.ModeDir}, nil
}

func (t listedTree) List(_ context.Context, name string) ([]runner.Entry, error) {
	return t.folders[name], nil
}

func walkTree(t *testing.T, root string, folders map[string][]runner.Entry) (*Plan, error) {
	p := &Plan{root: root, facts: &policies.Transfer{}, limit: 100, in: &Container{ctx: t.Context(), sandbox: listedTree{folders: folders}}}
	return p, p.walk(t.Context(), ScopeTree)
}

func TestAGetListsEveryPathAndTheTrueSize(t *testing.T) {
	p, err := walkTree(t, "/d", map[string][]runner.Entry{
		"/d":     {{Path: "sub", Mode: fs.ModeDir, Size: 4096}, {Path: "a", Size: 7}, {Path: "pipe", Mode: fs.ModeNamedPipe}},
		"/d/sub": {{Path: "l", Mode: fs.ModeSymlink, Link: "../a", Size: 4}, {Path: "b", Size: 5}},
	})
	want := &policies.Transfer{SizeBytes: 12, Entries: []policies.TransferEntry{
		{Path: "/d", Type: "folder"}, {Path: "/d/sub", Type: "folder"}, {Path: "/d/a", Type: "file", SizeBytes: 7},
		{Path: "/d/sub/l", Type: "link", Link: "../a"}, {Path: "/d/sub/b", Type: "file", SizeBytes: 5},
	}}
	if diff := cmp.Diff(want, p.facts); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestAGetRefusesWhatNoFolderCouldHold(t *testing.T) {
	for _, e := range []runner.Entry{{}, {Path: "."}, {Path: ".."}, {Path: "/"}, {Path: "../x"}, {Path: "a/b"}, {Path: "/x"}, {Path: "negative", Size: -1}} {
		if _, err := walkTree(t, "/d", map[string][]runner.Entry{"/d": {e}}); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("%+v: got %v", e, err)
		}
	}
}

func TestAPlanIsBounded(t *testing.T) {
	for name, test := range map[string]struct {
		root    string
		entries []runner.Entry
	}{
		"bytes":         {"/d", []runner.Entry{{Path: "a", Size: 60}, {Path: "b", Size: 41}}},
		"entries":       {"/d", slices.Repeat([]runner.Entry{{Path: "f"}}, MaxTransferEntries)},
		"a long root":   {strings.Repeat("/folder", 500), slices.Repeat([]runner.Entry{{Path: "f"}}, 5000)},
		"escaped names": {"/d", slices.Repeat([]runner.Entry{{Path: strings.Repeat("\x01", 255)}}, 12000)},
	} {
		if _, err := walkTree(t, test.root, map[string][]runner.Entry{test.root: test.entries}); problem.From(err).Code != "transfer_too_large" {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
