package egress

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
)

var (
	oneRange     = regexp.MustCompile(`^(?i:bytes)=(\d{0,18})-(\d{0,18})$`)
	contentRange = regexp.MustCompile(`^(?i:bytes) (\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)
)

// byteRange is what a program asked for. The host is asked for margin more on each side, so that a value which
// reaches into the range is seen whole. Otherwise a program could read a value a few bytes at a time.
type byteRange struct {
	// first is negative for the last so many bytes.
	first, last, margin int64
}

func number(text string, otherwise int64) int64 {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	return otherwise
}

// widenRange rewrites a request's Range. One that is not a single range of bytes is dropped, and the host then sends everything.
func widenRange(out *http.Request, margin int64) *byteRange {
	asked := strings.Join(out.Header.Values("Range"), ",")
	if out.Method != http.MethodGet || !strings.Contains(strings.ToLower(asked), "bytes") {
		return nil
	}
	out.Header.Del("Range")
	parts := oneRange.FindStringSubmatch(asked)
	if parts == nil {
		return nil
	}
	first, last := number(parts[1], -1), number(parts[2], -1)
	switch {
	case first < 0 && last > 0:
		out.Header.Set("Range", fmt.Sprintf("bytes=-%d", last+margin))
		return &byteRange{-last, math.MaxInt64, margin}
	case first >= 0 && last < 0:
		out.Header.Set("Range", fmt.Sprintf("bytes=%d-", max(first-margin, 0)))
		return &byteRange{first, math.MaxInt64, margin}
	case first >= 0 && last >= first:
		out.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", max(first-margin, 0), last+margin))
		return &byteRange{first, last, margin}
	}
	return nil
}

// isByteRange reports whether a response has only some of a resource's bytes. Ranges of other units, such as rows, are whole texts.
func isByteRange(response *http.Response) bool {
	given := strings.ToLower(response.Header.Get("Content-Range"))
	if response.StatusCode == http.StatusPartialContent {
		return given == "" || strings.Contains(given, "bytes")
	}
	return response.StatusCode == http.StatusOK && response.Request.Header.Get("Range") != "" && strings.Contains(given, "bytes")
}

// narrow cuts the scrubbed answer to a widened range down to what the program asked for.
func (r *byteRange) narrow(response *http.Response, body io.Reader) (io.Reader, error) {
	parts := contentRange.FindStringSubmatch(response.Header.Get("Content-Range"))
	if r == nil || parts == nil {
		return nil, errUnscrubbable("it is a range other than one that the Range header of a GET asked for")
	}
	start, end, size := number(parts[1], 0), number(parts[2], 0), number(parts[3], math.MaxInt64)
	first, last := r.first, min(r.last, end)
	if first < 0 {
		first = max(size+first, 0)
	}
	if end+1 < size {
		last = min(last, end-r.margin)
	}
	dropDigests(response.Header)
	switch {
	case first >= size:
		response.StatusCode, response.ContentLength = http.StatusRequestedRangeNotSatisfiable, 0
		response.Header.Set("Content-Range", "bytes */"+parts[3])
		response.Header.Set("Content-Length", "0")
		return http.NoBody, nil
	case start > max(first-r.margin, 0) || last < first:
		return nil, errUnscrubbable("it is a range other than the one asked for")
	}
	if _, err := io.CopyN(io.Discard, body, first-start); err != nil {
		return nil, err
	}
	response.StatusCode, response.ContentLength = http.StatusPartialContent, last-first+1
	response.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, parts[3]))
	response.Header.Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	wanted := &io.LimitedReader{R: body, N: response.ContentLength}
	return io.MultiReader(wanted, iofunc.Reader(func([]byte) (int, error) {
		if wanted.N > 0 {
			return 0, io.ErrUnexpectedEOF
		}
		_, _ = io.CopyN(io.Discard, body, r.margin+1) // only so that the connection can be used again
		return 0, io.EOF
	})), nil
}
