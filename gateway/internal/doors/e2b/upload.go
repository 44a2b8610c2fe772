package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	// maxUploadFiles bounds the files of one form.
	maxUploadFiles = 1024
	// maxFramingBytes bounds what an upload may send in a row that is no file's content, such as headers and empty gzip blocks.
	maxFramingBytes = 256 << 10
)

// fileSink takes one file of an upload. Its size is -1 if that is not known.
type fileSink func(name string, size int64, content io.Reader) error

func errBadUpload(format string, args ...any) error {
	return problem.New(http.StatusBadRequest, "invalid_upload", format, args...)
}

// uploadError converts a failure to read an upload.
func uploadError(err error) error {
	if _, known := errors.AsType[*problem.Error](err); known {
		return err
	}
	return errBadUpload("the upload is cut short, or is not the form or the gzip that its headers say")
}

// framingLimit bounds the bytes that are read with no progress.
type framingLimit struct{ sent, decoded int }

func (l *framingLimit) count(from io.Reader, counter *int) io.Reader {
	return iofunc.Reader(func(p []byte) (int, error) {
		if *counter > maxFramingBytes {
			return 0, errBadUpload("the upload has more than %d KiB in a row that are no file's content", maxFramingBytes>>10)
		}
		n, err := from.Read(p)
		*counter += n
		return n, err
	})
}

// content returns a file's reader. Each byte of it makes room for a few more of the upload.
func (l *framingLimit) content(file io.Reader) io.Reader {
	*l = framingLimit{}
	return iofunc.Reader(func(p []byte) (int, error) {
		n, err := file.Read(p)
		l.sent, l.decoded = max(l.sent-8*n, 0), max(l.decoded-n, 0)
		if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is no clean end
			err = uploadError(err)
		}
		return n, err
	})
}

// readUpload passes to put the one file that a body is, or each file of its form. name is the path in the query.
func readUpload(header http.Header, name string, size int64, body io.Reader, put fileSink) error {
	var limit framingLimit
	body = limit.count(body, &limit.sent)
	switch header.Get("Content-Encoding") {
	case "", "identity":
	case "gzip":
		plain, err := gzip.NewReader(body)
		if err != nil {
			return uploadError(err)
		}
		body, size = limit.count(plain, &limit.decoded), -1
	default:
		return errBadUpload("an upload's Content-Encoding can only be gzip")
	}
	mediaType, parameters, err := mime.ParseMediaType(header.Get("Content-Type"))
	switch {
	case err == nil && mediaType == "multipart/form-data":
		return readForm(multipart.NewReader(body, parameters["boundary"]), name, func(name string, _ int64, content io.Reader) error {
			return put(name, -1, limit.content(content))
		})
	case err != nil || mediaType != "application/octet-stream":
		return errBadUpload("an upload's Content-Type must be multipart/form-data or application/octet-stream")
	case name == "":
		return problem.Invalid("path", "name the file to write")
	}
	return put(name, size, limit.content(body))
}

func readForm(form *multipart.Reader, name string, put fileSink) error {
	// A form escapes these three in a file's name, and nothing else.
	unescape := strings.NewReplacer("%22", `"`, "%0D", "\r", "%0A", "\n")
	for count := 0; ; count++ {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && count > 0: // a wrapped EOF is no clean end
			return nil
		case err != nil:
			return uploadError(err)
		case count == maxUploadFiles:
			return errBadUpload("the form has more than %d files; send fewer at a time", maxUploadFiles)
		case count > 0 && name != "":
			return errBadUpload("the query names one file, and the form has more")
		}
		// The part's own FileName would drop the folders.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		file := cmp.Or(name, unescape.Replace(disposition["filename"]))
		if disposition["name"] != "file" || file == "" {
			return errBadUpload(`each part of the form must have the name "file", and a filename unless the query has a path`)
		}
		if err := put(file, -1, part); err != nil {
			return err
		}
	}
}
