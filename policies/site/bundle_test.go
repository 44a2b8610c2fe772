package site

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
)

func bundleKey(t *testing.T) (private, public []byte) {
	t.Helper()
	private, public, err := NewBundleKey()
	if err != nil {
		t.Fatal(err)
	}
	return private, public
}

func bundled(t *testing.T, revision *policies.Revision, key []byte) []byte {
	t.Helper()
	archive, err := Bundle(revision, 7, key)
	if err != nil {
		t.Fatal(err)
	}
	return archive
}

func saved(t *testing.T, content []byte) string {
	return filepath.Join(policytest.Folder(t, "file", string(content)), "file")
}

func TestABundleHoldsTheSamePolicy(t *testing.T) {
	private, public := bundleKey(t)
	revision, err := Load("../testdata/varied")
	if err != nil {
		t.Fatal(err)
	}
	loaded, err := LoadBundle(saved(t, bundled(t, revision, private)), public)
	if err != nil {
		t.Fatal(err)
	}
	want, _ := policies.Sources(revision.Bytes())
	got, _ := policies.Sources(loaded.Bytes())
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	restored, err := policies.Restore(loaded.Bytes())
	if err != nil || loaded.Serial() != 7 || restored.Serial() != 7 || revision.Serial() != 0 {
		t.Errorf("the serial was lost: %v", err)
	}
}

// repacked edits the files of a bundle after it was signed.
func repacked(t *testing.T, archive []byte, edit func(files map[string]string)) []byte {
	t.Helper()
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for reader := tar.NewReader(unzipped); ; {
		header, err := reader.Next()
		if err != nil {
			break
		}
		content, _ := io.ReadAll(reader)
		files[strings.TrimPrefix(header.Name, "/")] = string(content)
	}
	before := maps.Clone(files)
	if edit(files); maps.Equal(before, files) {
		t.Fatal("the edit changed nothing")
	}
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	writer := tar.NewWriter(zipped)
	for name, content := range files {
		err = errors.Join(err, writer.WriteHeader(&tar.Header{Name: "/" + name, Size: int64(len(content)), Mode: 0o600}))
		_, _ = io.WriteString(writer, content)
	}
	if err := errors.Join(err, writer.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestABadBundleIsRefused(t *testing.T) {
	private, public := bundleKey(t)
	otherKey, _ := bundleKey(t)
	revision := load(t, "no_curl.rego", noCurl)
	good := bundled(t, revision, private)
	replacing := func(name, old, with string) []byte {
		return repacked(t, good, func(files map[string]string) { files[name] = strings.ReplaceAll(files[name], old, with) })
	}
	files, _ := policies.Sources(revision.Bytes())
	delete(files, "sallyport/rules/privileges/privileged/privileged.rego")
	weakened, err := policies.Restore(policytest.JSON(t, map[string]any{"version": 1, "files": files}))
	if err != nil {
		t.Fatal(err)
	}
	const unsigned = "it has no valid signature from the bundle key"
	for name, test := range map[string]struct {
		archive []byte
		want    string
	}{
		"unsigned":       {bundled(t, revision, nil), unsigned},
		"wrong key":      {bundled(t, revision, otherKey), unsigned},
		"edited rule":    {replacing("site/no_curl.rego", `"curl"`, `"wget"`), unsigned},
		"edited data":    {replacing("data.json", `"containers":32`, `"containers":99`), unsigned},
		"raised serial":  {replacing(".manifest", `"7"`, `"8"`), unsigned},
		"removed rule":   {repacked(t, good, func(f map[string]string) { delete(f, "site/no_curl.rego") }), unsigned},
		"added rule":     {repacked(t, good, func(f map[string]string) { f["site/x.rego"] = "package sallyport.site.x" }), unsigned},
		"cut short":      {good[:len(good)/2], "not a complete .tar.gz file"},
		"unpacks hugely": {repacked(t, good, func(f map[string]string) { f["x"] = strings.Repeat("0", 2*maxPolicyBytes) }), "unpacks to more than 16 MiB"},
		"other built-in": {bundled(t, weakened, private), "its built-in rules are not those of this gateway"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := LoadBundle(saved(t, test.archive), public)
			policytest.WantError(t, err, test.want)
		})
	}
	_, err = LoadBundle(saved(t, good), private)
	policytest.WantError(t, err, "use the .pub file")
	_, err = Bundle(revision, 1, public)
	policytest.WantError(t, err, `not an unencrypted PEM "PRIVATE KEY"`)
}
