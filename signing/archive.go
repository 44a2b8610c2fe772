package signing

import (
	"archive/tar"
	"context"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const layoutMarker = `{"imageLayoutVersion":"1.0.0"}`

// Archive fetches the image by digest, as a tar that is both an OCI layout and a
// Docker archive. It carries no tag. If a blob does not match its digest, reading
// fails with an [*Error] before the files by which an engine would load the image.
func (i *Image) Archive(ctx context.Context) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	reader, writer := io.Pipe()
	unwatch := context.AfterFunc(ctx, func() { writer.CloseWithError(withImage(unreachable(ctx.Err()), i.Repository, i.Manifest)) })
	go func() {
		defer cancel()
		defer unwatch()
		if err := i.writeArchive(ctx, tar.NewWriter(writer)); err != nil {
			writer.CloseWithError(withImage(err, i.Repository, i.Manifest))
		}
		writer.Close()
	}()
	return &cancelOnClose{reader, cancel}, nil
}

// cancelOnClose is a stream that cancels the work which produces it when it is closed.
type cancelOnClose struct {
	io.ReadCloser
	cancel func()
}

func (r *cancelOnClose) Close() error {
	defer r.cancel()
	return r.ReadCloser.Close()
}

func (i *Image) writeArchive(ctx context.Context, w *tar.Writer) error {
	for _, blob := range i.blobs() {
		if err := w.WriteHeader(&tar.Header{Name: blobPath(blob.Digest), Mode: 0o644, Size: blob.Size}); err != nil {
			return err
		}
		if err := copyChecked(ctx, w, i.from.openBlob, blob); err != nil {
			return err
		}
	}
	manifest := v1.Descriptor{MediaType: i.mediaType, Digest: digestOf(i.rawManifest), Size: int64(len(i.rawManifest))}
	layers := []string{}
	for _, layer := range i.parts.Layers {
		layers = append(layers, blobPath(layer.Digest))
	}
	docker := toJSON([]map[string]any{{"Config": blobPath(i.parts.Config.Digest), "RepoTags": nil, "Layers": layers}})
	for _, file := range []struct {
		name    string
		content []byte
	}{{blobPath(manifest.Digest), i.rawManifest}, {"oci-layout", []byte(layoutMarker)}, {"index.json", indexOf(manifest)}, {"manifest.json", docker}} {
		if err := w.WriteHeader(&tar.Header{Name: file.name, Mode: 0o644, Size: int64(len(file.content))}); err != nil {
			return err
		}
		if _, err := w.Write(file.content); err != nil {
			return err
		}
	}
	return w.Close()
}

func blobPath(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

func indexOf(manifests ...v1.Descriptor) []byte {
	return toJSON(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: manifests})
}
