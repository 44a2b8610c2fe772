package e2b

import (
	"io"
	"net/http"
	"path"
	"strconv"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
)

func (d *door) download(k *call) error {
	name, err := k.path(k.QueryParam("path"))
	if err != nil {
		return err
	}
	return naming(name, d.Service.Get(k.ctx, k.who, k.id, name, func(size int64, content io.Reader) error {
		rest.AsDownload(k.Context, "application/octet-stream").Set("Content-Length", strconv.FormatInt(size, 10))
		_, err := io.Copy(k.Response(), content)
		return err
	}))
}

// upload writes each file under a decision of its own, and stops at the first that fails.
func (d *door) upload(k *call) error {
	r, written := k.Request(), []object{}
	err := readUpload(r.Header, k.QueryParam("path"), r.ContentLength, rest.NewUpload(k.Context), func(given string, size int64, content io.Reader) error {
		name, err := k.path(given)
		if err == nil {
			err = d.Service.Put(k.ctx, k.who, k.id, name, "", size, content)
		}
		written = append(written, object{"name": path.Base(name), "path": name, "type": "file"})
		return naming(name, err)
	})
	if err != nil {
		return err
	}
	return rest.Reply(k.Context, http.StatusOK, written)
}
