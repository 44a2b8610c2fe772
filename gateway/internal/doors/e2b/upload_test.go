package e2b

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	formType = "multipart/form-data; boundary=b"
	rawType  = "application/octet-stream"
)

func part(name, content string) string {
	return "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"" + name + "\"\r\n\r\n" + content + "\r\n"
}

const formEnd = "--b--\r\n"

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text) // a buffer takes everything
	_ = w.Close()
	return out.String()
}

// upload returns the name and the content of each file that was read whole.
func upload(mediaType, encoding, name, body string) (files []string, err error) {
	header := http.Header{"Content-Type": {mediaType}, "Content-Encoding": {encoding}}
	err = readUpload(header, name, int64(len(body)), strings.NewReader(body), func(name string, size int64, content io.Reader) error {
		data, err := io.ReadAll(io.LimitReader(content, 16<<20))
		if err == nil && (size == -1 || size == int64(len(data))) {
			files = append(files, name, string(data))
		}
		return err
	})
	return files, err
}

func TestUploadsKeepTheirNamesAndBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		var form string
		var want []string
		for range 1 + random.IntN(3) {
			content := make([]byte, random.IntN(2)*random.IntN(2*maxFramingBytes))
			for i := range content {
				content[i] = "\r\n-a\x00\xff"[random.IntN(6)]
			}
			name := [][2]string{{"a/b c", "a/b c"}, {"%22é%0A", "\"é\n"}, {"/50%", "/50%"}}[random.IntN(3)]
			form, want = form+part(name[0], string(content)), append(want, name[1], string(content))
		}
		body, encoding := form+formEnd, ""
		if random.IntN(8) == 0 {
			body, encoding = zipped(body), "gzip"
		}
		if got, err := upload(formType, encoding, "", body); err != nil || !cmp.Equal(got, want) {
			t.Fatalf("got %.40q and %v, want %.40q", got, err, want)
		}
	}
}

func TestBadUploadsAreRefused(t *testing.T) {
	padding := strings.Repeat("x", 2*maxFramingBytes)
	for _, c := range []struct {
		mediaType, encoding, name, body, want string
		whole                                 int
	}{
		{formType, "", "", strings.TrimSuffix(part("a", "cut"), "\r\n"), "cut short", 0},
		{formType, "", "", formEnd, "cut short", 0},
		{formType, "", "", part("", "x") + formEnd, "a filename", 0},
		{formType, "", "a", part("a", "x") + part("b", "y") + formEnd, "names one file", 1},
		{formType, "", "", strings.Repeat(part("a", ""), maxUploadFiles+1) + formEnd, "more than 1024 files", maxUploadFiles},
		{formType, "", "", part(padding, "x") + formEnd, "no file's content", 0},
		{formType, "gzip", "", zipped(part(padding, "x") + formEnd), "no file's content", 0},
		{rawType, "gzip", "a", strings.Repeat(zipped(""), maxFramingBytes/10), "no file's content", 0},
		{rawType, "gzip", "a", strings.TrimSuffix(zipped("text"), "\x00"), "cut short", 0},
		{rawType, "gzip", "a", "", "cut short", 0},
		{rawType, "br", "a", "x", "only be gzip", 0},
		{rawType, "", "", "x", "name the file", 0},
		{"text/plain", "", "a", "x", "Content-Type", 0},
	} {
		if files, err := upload(c.mediaType, c.encoding, c.name, c.body); err == nil || !strings.Contains(err.Error(), c.want) || len(files) != 2*c.whole {
			t.Errorf("%.80q: want %q after %d files, got %v after %d", c.body, c.want, c.whole, err, len(files)/2)
		}
	}
}

func FuzzUpload(f *testing.F) {
	f.Add(formType, "", "", part("a/b", "text")+part("c", "")+formEnd)
	f.Add(formType, "gzip", "a", zipped(part("a", "text")+formEnd))
	f.Add(rawType, "", "a", "text")
	f.Add(rawType, "gzip", "a", zipped("text"))
	f.Fuzz(func(t *testing.T, mediaType, encoding, name, body string) {
		files, err := upload(mediaType, encoding, name, body)
		if err != nil {
			wantRefusal(t, err)
		} else if len(files) == 0 {
			t.Error("an upload with no file succeeded")
		}
		for i := 0; i < len(files); i += 2 {
			if files[i] == "" || name != "" && files[i] != name || encoding == "" && !strings.Contains(body, files[i+1]) {
				t.Errorf("got the file %q", files[i:i+2])
			}
		}
	})
}
