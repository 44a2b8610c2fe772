package docker

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// maxListingBytes caps each of the two files that list an archive's images.
const maxListingBytes = 4 << 20

// retag copies an image archive, making tag its only name. The engine gives an
// image every name in the archive, and takes it from any image that had it.
func retag(dst io.Writer, src io.Reader, tag string) error {
	in, out := tar.NewReader(src), tar.NewWriter(dst)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		}
		if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeDir {
			return fmt.Errorf("%q in the archive is not a file or folder", header.Name)
		}
		switch path.Clean("/" + header.Name) {
		case "/repositories": // names, in the oldest format
		case "/manifest.json":
			err = rewriteJSON(out, header, in, func(images *tarball.Manifest) {
				for i := range *images {
					(*images)[i].RepoTags = []string{tag}
				}
			})
		case "/index.json":
			err = rewriteJSON(out, header, in, func(index *v1.IndexManifest) {
				for i := range index.Manifests {
					index.Manifests[i].Annotations = map[string]string{"io.containerd.image.name": tag}
				}
			})
		default:
			if err = out.WriteHeader(header); err == nil {
				_, err = io.Copy(out, in)
			}
		}
		if err != nil {
			return err
		}
	}
}

func rewriteJSON[T any](out *tar.Writer, header *tar.Header, in io.Reader, edit func(*T)) error {
	var listing T
	if err := json.NewDecoder(io.LimitReader(in, maxListingBytes)).Decode(&listing); err != nil {
		return fmt.Errorf("%q in the archive: %w", header.Name, err)
	}
	edit(&listing)
	content, err := json.Marshal(listing)
	if err != nil {
		return err
	}
	return writeFile(out, header.Name, content)
}

func writeFile(out *tar.Writer, name string, content []byte) error {
	if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := out.Write(content)
	return err
}
