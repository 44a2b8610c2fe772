package docker

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

// drainBytes is how much of a refused upload is still read. Clients read the
// response only once they have sent everything.
const drainBytes = 256 << 20

// getArchive serves HEAD as well, which gets only the stat header that "docker cp" requires.
func getArchive(k *call) error {
	at, err := sandboxes.ParseArchivePath(k.QueryParam("path"))
	if err != nil {
		return err
	}
	var to io.Writer
	if k.Request().Method == http.MethodGet {
		to = k.Response()
	}
	return k.sandbox.GetArchive(k.ctx, k.who, at, func(entry runner.Entry) error {
		stat := object{"name": at.Name, "size": entry.Size, "mode": entry.Mode, "mtime": entry.ModTime.UTC(), "linkTarget": ""}
		if entry.Link != "" {
			stat["linkTarget"] = sandboxes.LinkTarget(entry)
		}
		encoded, err := json.Marshal(stat)
		k.Response().Header().Set("X-Docker-Container-Path-Stat", base64.StdEncoding.EncodeToString(encoded))
		k.Response().Header().Set("Content-Type", "application/x-tar")
		return err
	}, to)
}

func putArchive(k *call) error {
	at, err := sandboxes.ParseArchivePath(k.QueryParam("path"))
	if err != nil {
		return err
	}
	body := rest.NewUpload(k)
	if err = k.sandbox.PutArchive(k.ctx, k.who, at, body); err != nil {
		_, _ = io.CopyN(io.Discard, body, drainBytes)
	}
	return k.empty(http.StatusOK, err)
}
