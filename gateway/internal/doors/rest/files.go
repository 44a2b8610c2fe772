package rest

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	bytesMediaType = "application/octet-stream"
	tarMediaType   = "application/x-tar"
)

// fileRoutes take a path that is relative to the workspace, or after a second slash absolute.
func (s *Server) fileRoutes() []Route {
	const file, archive, done = oneSandbox + "/files/{path}", oneSandbox + "/archive/{path}", http.StatusNoContent
	return []Route{
		{
			ID: "putFile", Method: http.MethodPut, Path: file, Summary: "Write a file", Body: Raw(bytesMediaType), Status: done, Handle: handleEmpty(s.putFile),
			Query: map[string]string{"mode": "Permission bits in octal, such as 0755."},
		},
		{ID: "getFile", Method: http.MethodGet, Path: file, Summary: "Read a file", Reply: Raw(bytesMediaType), Handle: s.getFile},
		{
			ID: "deleteFile", Method: http.MethodDelete, Path: file, Summary: "Delete a file, link or folder", Status: done, Handle: handleEmpty(s.deleteFile),
			Query: map[string]string{"recursive": "With true, a folder need not be empty."},
		},
		{ID: "statFile", Method: http.MethodGet, Path: oneSandbox + "/stat/{path}", Summary: "Describe a path", Reply: client.Entry{}, Handle: handleJSON(http.StatusOK, s.statFile)},
		{ID: "listFiles", Method: http.MethodGet, Path: oneSandbox + "/list/{path}", Summary: "List a folder", Reply: client.EntryList{}, Handle: handleJSON(http.StatusOK, s.listFiles)},
		{ID: "moveFile", Method: http.MethodPost, Path: oneSandbox + "/move", Summary: "Rename a file, link or folder", Body: client.Move{}, Status: done, Handle: handleEmpty(s.moveFile)},
		{ID: "putArchive", Method: http.MethodPut, Path: archive, Summary: "Unpack a tar archive into a folder", Body: Raw(tarMediaType), Status: done, Handle: handleEmpty(s.putArchive)},
		{ID: "getArchive", Method: http.MethodGet, Path: archive, Summary: "Read what a folder holds, as a tar archive", Reply: Raw(tarMediaType), Handle: s.getArchive},
	}
}

func (s *Server) putFile(c echo.Context, who admission.Caller) error {
	r, upload := c.Request(), NewUpload(c)
	return upload.explain(s.options.Service.Put(r.Context(), who, c.Param("id"), pathParam(c), client.Mode(c.QueryParam("mode")), r.ContentLength, upload))
}

func (s *Server) getFile(c echo.Context, _ auth.Principal) error {
	return s.options.Service.Get(c.Request().Context(), CallerOf(c), c.Param("id"), pathParam(c), func(size int64, content io.Reader) error {
		AsDownload(c, bytesMediaType).Set("Content-Length", strconv.FormatInt(size, 10))
		_, err := io.Copy(c.Response(), content)
		return err
	})
}

// AsDownload keeps a browser from showing a sandbox's bytes as a page of the gateway's.
func AsDownload(c echo.Context, mediaType string) http.Header {
	header := c.Response().Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Disposition", "attachment")
	return header
}

func (s *Server) deleteFile(c echo.Context, who admission.Caller) error {
	recursive, err := strconv.ParseBool(cmp.Or(c.QueryParam("recursive"), "false"))
	if err != nil {
		return problem.Invalid("recursive", "want true or false")
	}
	return s.options.Service.DeleteFile(c.Request().Context(), who, c.Param("id"), pathParam(c), recursive)
}

func (s *Server) statFile(c echo.Context, who admission.Caller) (client.Entry, error) {
	return s.options.Service.Stat(c.Request().Context(), who, c.Param("id"), pathParam(c))
}

func (s *Server) listFiles(c echo.Context, who admission.Caller) (client.EntryList, error) {
	return s.options.Service.ListFiles(c.Request().Context(), who, c.Param("id"), pathParam(c))
}

func (s *Server) moveFile(c echo.Context, who admission.Caller) error {
	var body client.Move
	if _, err := readJSON(c, &body); err != nil {
		return err
	}
	return s.options.Service.Move(c.Request().Context(), who, c.Param("id"), body)
}

func (s *Server) folder(c echo.Context, who auth.Principal) (*sandboxes.Sandbox, sandboxes.ArchivePath, error) {
	sandbox, err := s.sandbox(c, who)
	at, pathErr := sandboxes.ParseFolderPath(pathParam(c))
	return sandbox, at, cmp.Or(err, pathErr)
}

func (s *Server) putArchive(c echo.Context, who admission.Caller) error {
	sandbox, at, err := s.folder(c, who.Principal)
	if err != nil {
		return err
	}
	upload := NewUpload(c)
	return upload.explain(sandbox.PutArchive(c.Request().Context(), who, at, upload))
}

func (s *Server) getArchive(c echo.Context, who auth.Principal) error {
	sandbox, at, err := s.folder(c, who)
	if err != nil {
		return err
	}
	return sandbox.GetArchive(c.Request().Context(), CallerOf(c), at, func(runner.Entry) error {
		AsDownload(c, tarMediaType)
		return nil
	}, c.Response())
}

// pathParam returns the value of a route's {path} parameter.
func pathParam(c echo.Context) string {
	// echo matches on the escaped path only when that differs from the usual escaping.
	if c.Request().URL.RawPath == "" {
		return c.Param("*")
	}
	path, _ := url.PathUnescape(c.Param("*")) // net/http has refused a URL with a bad escape
	return path
}
