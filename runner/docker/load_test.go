package docker

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func archiveOf(t testing.TB, namesAndContents ...string) []byte {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for i := 0; i < len(namesAndContents); i += 2 {
		if err := writeFile(out, namesAndContents[i], []byte(namesAndContents[i+1])); err != nil {
			t.Fatal(err)
		}
	}
	out.Close()
	return archive.Bytes()
}

func namedArchive(t testing.TB) []byte {
	return archiveOf(t,
		"blobs/x", "layer",
		"./repositories", `{"theirs":{}}`,
		"a/../manifest.json", `[{"Config":"c","repotags":["theirs:1"],"Layers":["blobs/x"]}]`,
		"index.json", `{"schemaVersion":2,"manifests":[{"mediaType":"m","size":1,"digest":"sha256:`+strings.Repeat("a", 64)+
			`","annotations":{"org.opencontainers.image.ref.name":"theirs:1"}}]}`)
}

func TestRetagLeavesOneName(t *testing.T) {
	var got bytes.Buffer
	if err := retag(&got, bytes.NewReader(namedArchive(t)), "ours:1"); err != nil {
		t.Fatal(err)
	}
	want := archiveOf(t,
		"blobs/x", "layer",
		"a/../manifest.json", `[{"Config":"c","RepoTags":["ours:1"],"Layers":["blobs/x"]}]`,
		"index.json", `{"schemaVersion":2,"manifests":[{"mediaType":"m","size":1,"digest":"sha256:`+strings.Repeat("a", 64)+
			`","annotations":{"io.containerd.image.name":"ours:1"}}]}`)
	if diff := cmp.Diff(string(want), got.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRetagRefusesALinkInPlaceOfTheListing(t *testing.T) {
	var archive bytes.Buffer
	if err := tar.NewWriter(&archive).WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "manifest.json", Linkname: "x"}); err != nil {
		t.Fatal(err)
	}
	err := retag(io.Discard, &archive, "ours:1")
	if err == nil || err.Error() != `"manifest.json" in the archive is not a file or folder` {
		t.Errorf("got %v", err)
	}
}

func FuzzRetag(f *testing.F) {
	f.Add(namedArchive(f))
	f.Add(archiveOf(f, "manifest.json", "null", "index.json", "{}"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		var once bytes.Buffer
		if len(archive) > 1<<16 || retag(&once, bytes.NewReader(archive), "first:1") != nil {
			return
		}
		if err := retag(io.Discard, &once, "second:1"); err != nil {
			t.Errorf("its own output is refused: %v", err)
		}
	})
}
