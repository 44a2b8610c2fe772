package sent

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/decompress"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/runner"
)

var errNoUpload = errors.New("the log does not have the upload")

// loadUpload collects a put's files as the gate did. The upload passes through in constant memory.
func loadUpload(ctx context.Context, decision audit.Leaf, in *policies.Input, fetch Fetch) (*content.Upload, error) {
	if !slices.ContainsFunc(in.ContentRequest().Uploads, func(file runner.File) bool { return file.SizeBytes > 0 }) {
		return nil, nil
	}
	if slices.Contains(decision.Partial, audit.PartialUpload) {
		return nil, errNoUpload
	}
	from, to := io.Pipe()
	fetched := make(chan error, 1)
	go func() {
		err := fetch(ctx, to, decision.ID, audit.PayloadUpload)
		to.CloseWithError(err)
		fetched <- err
	}()
	upload := &content.Upload{}
	err := collect(upload, in.Transfer, from)
	_ = from.Close() // the end of an archive is not needed
	switch failure := <-fetched; {
	case err == nil:
		return upload, nil
	case errors.Is(failure, ledger.ErrNoPayload), errors.Is(failure, ledger.ErrErased), errors.Is(failure, ledger.ErrPayloadCut):
		return nil, errNoUpload
	case failure == nil && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)):
		return nil, errNoUpload // it is still being recorded, or the gateway stopped meanwhile
	}
	return nil, err
}

func collect(upload *content.Upload, transfer *policies.Transfer, from io.Reader) error {
	// No entry of an archive has the path of the folder into which it is unpacked.
	if first := transfer.Entries[0]; first.Path == transfer.Path {
		return upload.Add(first.Path, first.SizeBytes, "", from)
	}
	plain, err := decompress.Reader(from)
	if err != nil {
		return err
	}
	archive := tar.NewReader(plain)
	for entries := transfer.Entries; len(entries) > 0 && len(upload.Files) < content.MaxUploadItems; {
		header, err := archive.Next()
		if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeXGlobalHeader || path.Join(transfer.Path, header.Name) == transfer.Path {
			continue
		}
		entry := entries[0]
		if entries = entries[1:]; entry.Type != policies.EntryFile {
			continue
		}
		if entry.Link == "" && header.Size != entry.SizeBytes {
			return fmt.Errorf("the upload does not match its decision at %.200q", entry.Path)
		}
		if err := upload.Add(entry.Path, entry.SizeBytes, entry.Link, archive); err != nil {
			return err
		}
	}
	return nil
}
