package sandboxes

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
)

// tree stands in for a sandbox, which may list what no file system could hold.
type tree struct{ listed, put []runner.Entry }

func (f *tree) Entries() []runner.Entry { return f.listed }

func (f *tree) Read(_ context.Context, _ int, deliver func(int64, io.Reader) error) error {
	return deliver(0, strings.NewReader(""))
}

func (f *tree) Put(_ context.Context, entry runner.Entry, content io.Reader) error {
	f.put = append(f.put, entry)
	_, err := io.Copy(io.Discard, content)
	return err
}

func link(name string) runner.Entry {
	return runner.Entry{Path: name, Mode: fs.ModeSymlink, Link: "elsewhere"}
}

func TestADownloadCreatesNothingThroughALink(t *testing.T) {
	t.Parallel()
	// "a" is listed twice, and on some systems "B" and "b" are one name.
	files := &tree{listed: []runner.Entry{
		folder("/d"), link("/d/a"), folder("/d/a"), link("/d/B"), folder("/d/b"),
		link("/d/a/x"), {Path: "/d/a/file"}, folder("/d/b/c"), link("/d/b/c"), link("/d/b/c/y"),
	}}
	var packed bytes.Buffer
	must(t, packer{name: "d", user: "1:1"}.pack(t.Context(), &packed, files))
	var links []string
	archive := tar.NewReader(&packed)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		name := strings.ToLower(header.Name)
		if slices.ContainsFunc(links, func(link string) bool { return request.Within(name, link) }) {
			t.Errorf("%s comes after the links %q", name, links)
		}
		if header.Typeflag == tar.TypeSymlink {
			links = append(links, name)
		}
	}
	if len(links) != 5 {
		t.Errorf("got the links %q", links)
	}
}

func tarOf(t testing.TB, headers ...tar.Header) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		must(t, w.WriteHeader(&header))
	}
	must(t, w.Close())
	return archive.Bytes()
}

func gzipOf(t testing.TB, data []byte) []byte {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	must(t, errors.Join(err, w.Close()))
	return packed.Bytes()
}

func TestAnUploadWithNoContentIsBoundedToo(t *testing.T) {
	t.Parallel()
	// The first two blocks are an extended header, which a reader skips by itself.
	headers := bytes.Repeat(tarOf(t, tar.Header{Name: "f", PAXRecords: map[string]string{"comment": "x"}})[:1024], 2048)
	for name, test := range map[string]struct {
		root   string
		limit  int64
		upload []byte
	}{
		"headers":            {"/d", 1 << 20, headers},
		"compressed headers": {"/d", 1 << 20, gzipOf(t, headers)},
		"empty gzip members": {"/d", 1 << 16, bytes.Repeat(gzipOf(t, nil), 1<<13)},
	} {
		u := unpacker{root: test.root, limit: test.limit}
		if err := u.unpack(t.Context(), bytes.NewReader(test.upload), new(tree).Put); !problem.Is(err, "transfer_too_large") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// FuzzUnpack shows that an upload makes only plain things, below its root and never behind its own links.
func FuzzUnpack(f *testing.F) {
	toOutside := tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "/outside"}
	for _, headers := range [][]tar.Header{
		{{Name: "./", Typeflag: tar.TypeDir}, {Name: "a/b", Mode: 0o4755}, {Name: "/absolute"}},
		{{Name: "a/../../up"}}, {toOutside, {Name: "l/x"}}, {toOutside, {Name: "l", Typeflag: tar.TypeDir}},
		{{Name: "h", Typeflag: tar.TypeLink, Linkname: "/outside"}}, {{Name: "c", Typeflag: tar.TypeChar}}, {{Name: "."}},
	} {
		f.Add(tarOf(f, headers...))
		f.Add(gzipOf(f, tarOf(f, headers...)))
	}
	f.Fuzz(func(t *testing.T, upload []byte) {
		files, links := &tree{}, map[string]bool{}
		err := unpacker{root: "/d", limit: 1 << 20}.unpack(t.Context(), bytes.NewReader(upload), files.Put)
		if err != nil && !problem.Is(err, "invalid_archive") && !problem.Is(err, "transfer_too_large") {
			t.Errorf("got %v", err)
		}
		for _, e := range files.put {
			if !strings.HasPrefix(e.Path, "/d/") || e.Path != path.Clean(e.Path) || e.Mode&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 {
				t.Fatalf("made %+v", e)
			}
			for dir := path.Dir(e.Path); dir != "/"; dir = path.Dir(dir) {
				if links[dir] {
					t.Fatalf("made %s behind a link", e.Path)
				}
			}
			links[e.Path] = e.Link != ""
		}
	})
}
