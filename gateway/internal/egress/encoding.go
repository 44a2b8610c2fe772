package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// maxUnchecked is how much of a compressed body may be held while what it decodes to is not yet known to be clean.
const maxUnchecked = 384 << 10

func errUnscrubbable(why string) *problem.Error {
	return problem.New(http.StatusBadGateway, "egress_unscrubbable", "the gateway withheld the host's answer, since it could not take a secret's value out of it: %s", why)
}

// accepts reports whether a request's Accept-Encoding names a coding.
func accepts(header http.Header, coding string) bool {
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(header.Values("Accept-Encoding"), ",")), ",") {
		name, weight, _ := strings.Cut(strings.ReplaceAll(item, " ", ""), ";q=")
		if q, err := strconv.ParseFloat(weight, 64); name == coding && (err != nil || q > 0) {
			return true
		}
	}
	return false
}

// askForScrubbable changes a request so that its answer can be searched. Of the codings, only gzip is kept: Brotli and
// Zstandard take megabytes of memory for each stream.
func (x *exchange) askForScrubbable(out *http.Request) {
	coding := "identity"
	if accepts(out.Header, "gzip") && out.Header.Get("Range") == "" {
		coding = "gzip"
	}
	out.Header.Set("Accept-Encoding", coding)
	out.Header.Del("Sec-Websocket-Extensions")
	out.Header.Del("Grpc-Accept-Encoding")
	x.wanted = widenRange(out, int64(x.scrubbed.longest()-1))
}

// codingOf returns a response's content coding, or "" if it has none. Several are returned as one, which nothing decodes.
func codingOf(header http.Header) string {
	codings := strings.FieldsFunc(strings.ToLower(strings.Join(header.Values("Content-Encoding"), ",")), func(c rune) bool { return c == ',' || c == ' ' })
	// Object stores repeat whatever an uploader put here.
	codings = slices.DeleteFunc(codings, func(name string) bool {
		return slices.Contains([]string{"identity", "none", "utf-8", "aws-chunked"}, name)
	})
	return strings.TrimPrefix(strings.Join(codings, ","), "x-")
}

// scrubBody returns a response's body with no value in it, and makes the header agree.
func (x *exchange) scrubBody(response *http.Response, body io.Reader) (_ io.Reader, err error) {
	if status := response.StatusCode; x.request.Method == http.MethodHead || status == http.StatusNoContent || status == http.StatusNotModified || response.ContentLength == 0 {
		return body, nil
	}
	partial := isByteRange(response)
	switch coding := codingOf(response.Header); {
	case coding == "":
	case coding != "gzip" && coding != "deflate":
		return nil, errUnscrubbable("its Content-Encoding is neither gzip nor deflate")
	case partial:
		return nil, errUnscrubbable("it is a range of compressed content")
	default:
		if body, err = x.uncompress(response, body, coding); err != nil {
			return nil, err
		}
	}
	body = x.scrubbed.scrub(bodyMessages(body, response.Header, response.ContentLength), nil)
	if partial {
		return x.wanted.narrow(response, body)
	}
	return body, nil
}

// uncompress decodes a body for a program that would have done so itself. Another may want the very bytes, as of a .tar.gz
// file that has a checksum. It gets them if they are clean; if not, a small body is decoded after all, and a large one is cut off.
func (x *exchange) uncompress(response *http.Response, body io.Reader, coding string) (io.Reader, error) {
	if !accepts(x.request.Header, coding) {
		if response.ContentLength < 0 || response.ContentLength > smallBody {
			return x.checkCompressed(body, coding), nil
		}
		whole, err := io.ReadAll(body)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(whole)
		if _, err := io.Copy(io.Discard, x.checkCompressed(bytes.NewReader(whole), coding)); !problem.Is(err, "egress_unscrubbable") {
			return body, err
		}
	}
	response.ContentLength = -1
	dropDigests(response.Header, "Content-Encoding", "Content-Length", "Accept-Ranges", "Digest", "Repr-Digest")
	if tag := response.Header.Get("Etag"); strings.HasPrefix(tag, `"`) {
		response.Header.Set("Etag", "W/"+tag)
	}
	return x.decoder(bufio.NewReader(body), coding), nil
}

// dropDigests removes the headers that describe the exact bytes of a body, and some more.
func dropDigests(header http.Header, more ...string) {
	for _, name := range append(more, "Content-Md5", "Content-Digest") {
		header.Del(name)
	}
}

// decoder reads nothing until it is read from. What a body grows by counts against the container's limit, which bounds the work.
func (x *exchange) decoder(source *bufio.Reader, coding string) io.Reader {
	var decoded io.Reader
	var size, charged int64
	return iofunc.Reader(func(p []byte) (n int, err error) {
		switch {
		case decoded != nil:
		case coding == "gzip":
			decoded, err = gzip.NewReader(source)
		default:
			decoded, err = zlib.NewReader(source)
		}
		if err != nil {
			return 0, err
		}
		n, err = decoded.Read(p)
		size += int64(n)
		if growth := int(size - charged - x.meter.received.Load()); growth > 0 {
			if charged += int64(growth); x.received.take(growth) < growth {
				return 0, errBytesSpent()
			}
		}
		return n, err
	})
}

// checkCompressed passes compressed bytes on unchanged, each only after what it decodes to has been searched.
func (x *exchange) checkCompressed(body io.Reader, coding string) io.Reader {
	var held bytes.Buffer
	source := bufio.NewReader(io.TeeReader(body, iofunc.Writer(func(p []byte) (int, error) {
		if held.Len() > maxUnchecked {
			return 0, errUnscrubbable("too much of its compressed content decodes to nothing")
		}
		return held.Write(p)
	})))
	// Each mark says how many compressed bytes gave how many decoded ones. Both count from the start.
	type mark struct{ compressed, decoded int }
	var marks []mark
	var released, clean, decodedBytes, searched int
	decoder := x.decoder(source, coding)
	decoded := x.scrubbed.scrub(oneMessage(iofunc.Reader(func(p []byte) (int, error) {
		n, err := decoder.Read(p)
		decodedBytes += n
		marks = append(marks, mark{released + held.Len() - source.Buffered(), decodedBytes})
		return n, err
	}), -1), errUnscrubbable("the value is in compressed content that the program did not ask to have compressed"))
	// Half of the buffer is as large as the decoder's window, so a read leaves nothing decoded behind.
	buffer := make([]byte, 64<<10)
	var err error
	return iofunc.Reader(func(p []byte) (int, error) {
		for clean == released && err == nil {
			var n int
			n, err = decoded.Read(buffer)
			for searched += n; len(marks) > 0 && marks[0].decoded <= searched && (err == nil || errors.Is(err, io.EOF)); marks = marks[1:] {
				clean = marks[0].compressed
			}
		}
		if clean == released {
			return 0, err
		}
		n := copy(p, held.Next(min(clean-released, len(p))))
		released += n
		return n, nil
	})
}
