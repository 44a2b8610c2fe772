package diskstore

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestARecordOpensOnlyWithItsKeyAndItsName(t *testing.T) {
	top := t.TempDir()
	dir, key := filepath.Join(top, "disks"), filepath.Join(top, "key")
	if ids, err := Open(dir, key).List(); err != nil || len(ids) > 0 {
		t.Fatalf("a new store lists %v, %v", ids, err)
	}
	must(t, Open(dir, key).Save("one", "a secret value"))
	sealed, err := os.ReadFile(filepath.Join(dir, "one"))
	must(t, err)
	var got string
	if must(t, Open(dir, key).Load("one", &got)); got != "a secret value" || bytes.Contains(sealed, []byte("secret")) {
		t.Fatalf("read %q from %q", got, sealed)
	}
	for name, content := range map[string][]byte{"renamed": sealed, "empty": nil, "newer": append([]byte{version + 1}, sealed[1:]...), ".one123": sealed} {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		if err := Open(dir, key).Load(name, &got); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	must(t, errors.Join(Open(dir, key).Remove("newer"), Open(dir, key).Remove("newer")))
	if ids, err := Open(dir, key).List(); err != nil || !slices.Equal(ids, []string{"empty", "one", "renamed"}) {
		t.Errorf("lists %v, %v", ids, err)
	}
	must(t, os.Remove(key))
	if err := Open(dir, key).Load("one", &got); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without the key: got %v", err)
	}
}
