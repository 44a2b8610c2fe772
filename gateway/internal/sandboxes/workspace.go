package sandboxes

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/singleflight"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/decompress"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// Looking into a registry's image means fetching it again. Past smallImageBytes
// that is done only if the request or the image names /workspace.
const smallImageBytes = 256 << 20

// WarmWithoutWorkspace reports whether a warm container must show its image's own /workspace to serve a sandbox with a main program.
func (s *Service) WarmWithoutWorkspace(ctx context.Context, example request.Parsed) (bool, error) {
	return s.workspaceTaken(ctx, admission.PoolCaller(), admission.NewWarm(example), false)
}

// workspaceTaken reports whether /workspace must be left without the profile's tmpfs:
// because the request mounts something there, or the image has files there.
func (s *Service) workspaceTaken(ctx context.Context, who admission.Caller, req admission.Request, named bool) (bool, error) {
	asked := req.Facts
	if slices.ContainsFunc(asked.Container.Mounts, func(m runner.Mount) bool { return m.Target == runner.Workspace }) {
		return true, nil
	}
	image, err := s.Gate.InspectImage(ctx, who.Principal, asked.Image)
	if _, unverified := errors.AsType[*signing.Error](err); unverified {
		return false, nil // policy denies it, on the record
	} else if err != nil {
		return false, err
	}
	if has, ok := s.workspaces.known.Get(image.Manifest); ok {
		return has, nil
	}
	settings := image.Settings
	words := slices.Concat([]string{settings.WorkDir}, settings.Entrypoint, settings.Cmd, settings.Env)
	named = named || slices.ContainsFunc(words, func(word string) bool { return strings.Contains(word, runner.Workspace) })
	if image.Repository == signing.LocalRepository || (!image.Local && !named && image.Size > smallImageBytes) {
		return false, nil
	}
	if !image.Local {
		// No layer is fetched for a request that policy denies.
		if _, err := s.Gate.Require(ctx, who, req.Preview()); err != nil {
			return false, err
		}
	}
	return s.workspaces.hasFiles(ctx, image)
}

// workspaceCache remembers which images have files in /workspace.
type workspaceCache struct {
	running context.Context
	known   *lru.Cache[string, bool]
	flights singleflight.Group
	slots   chan struct{}
}

func newWorkspaceCache(running context.Context) *workspaceCache {
	known, _ := lru.New[string, bool](4096) // fails only for a size below 1
	return &workspaceCache{running: running, known: known, slots: make(chan struct{}, 2)}
}

func (w *workspaceCache) hasFiles(ctx context.Context, image *signing.Image) (bool, error) {
	// The work is shared, and a client that gives up finds it done when it tries again.
	flight := w.flights.DoChan(image.Manifest, func() (any, error) {
		w.slots <- struct{}{}
		defer func() { <-w.slots }()
		archive, err := image.Archive(w.running)
		if err != nil {
			return false, err
		}
		defer archive.Close()
		has, err := archiveHas(archive, image)
		if err == nil {
			w.known.Add(image.Manifest, has)
		}
		return has, err
	})
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case result := <-flight:
		if result.Err != nil {
			return false, problem.New(http.StatusServiceUnavailable, "image_unavailable", "the image's layers could not be read; the operator's log has the cause").Retry(5).Because(result.Err)
		}
		return result.Val.(bool), nil
	}
}

// archiveHas looks through an image's layers. A file that a later layer deletes counts too.
func archiveHas(archive io.Reader, image *signing.Image) (bool, error) {
	blobs := tar.NewReader(archive)
	for {
		blob, err := blobs.Next()
		if err != nil {
			return false, unlessEOF(err)
		}
		if digest := "sha256:" + path.Base(blob.Name); strings.HasPrefix(blob.Name, "blobs/") && digest != image.Config && digest != image.Manifest {
			if has, err := layerHas(blobs); has || err != nil {
				return has, err
			}
		}
	}
}

func layerHas(blob io.Reader) (bool, error) {
	buffered := bufio.NewReaderSize(blob, 64<<10)
	plain, err := decompress.Reader(buffered)
	if start, _ := buffered.Peek(4); plain == io.Reader(buffered) && bytes.Equal(start, []byte("\x28\xb5\x2f\xfd")) {
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20)); err == nil {
			defer decoder.Close()
			plain = decoder
		}
	}
	if err != nil {
		return false, err
	}
	for layer := tar.NewReader(plain); ; {
		entry, err := layer.Next()
		if err != nil {
			return false, unlessEOF(err)
		}
		name := path.Join("/", entry.Name)
		if request.Within(name, runner.Workspace) && (name != runner.Workspace || entry.Typeflag != tar.TypeDir) && !strings.HasPrefix(path.Base(name), ".wh.") {
			return true, nil
		}
	}
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
