package admission

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/runner"
)

// maxDigestNamesBytes bounds the names in an outcome's list of files. The download has them all.
const maxDigestNamesBytes = 256 << 10

// downloadRecorder records the files that leave a sandbox, as one masked tar archive.
// For a principal whose files are kept by digest, each entry is empty and has its file's size and digest in PAX records.
type downloadRecorder struct {
	digestOnly bool
	chunks     chunkWriter
	archive    *tar.Writer
	mask       maskWriter
	masked     bool
	// failure is the error of the last write to the log.
	failure error

	// file is the one being read, and digest covers what has been read of it.
	file   runner.Entry
	digest hash.Hash

	count, names int
	digests      []wire.FileDigest
}

func (g *Grant) recordDownload(secrets *matcher, digestOnly bool) *downloadRecorder {
	d := &downloadRecorder{digestOnly: digestOnly, chunks: chunkWriter{grant: g, name: audit.PayloadDownload}}
	// Write reports an error of the log. The bytes are kept, so the archive goes on.
	d.archive = tar.NewWriter(iofunc.Writer(func(p []byte) (int, error) {
		_, err := d.chunks.Write(p)
		d.failure = err
		return len(p), nil
	}))
	d.mask = maskWriter{matcher: secrets, next: d.archive}
	if digestOnly {
		d.mask.next = io.Discard
	}
	return d
}

// begin starts the next file. Its content goes to Write, and end follows.
func (d *downloadRecorder) begin(file runner.Entry) error {
	d.file, d.digest, d.mask.masked = file, sha256.New(), false
	d.file.Path = d.mask.matcher.mask(file.Path)
	d.masked = d.masked || d.file.Path != file.Path
	if d.digestOnly {
		return nil
	}
	return d.writeHeader(file.Size, nil)
}

func (d *downloadRecorder) writeHeader(size int64, records map[string]string) error {
	return d.archive.WriteHeader(&tar.Header{
		Typeflag: tar.TypeReg, Name: strings.TrimPrefix(d.file.Path, "/"), Size: size,
		Mode: int64(d.file.Mode.Perm() | 0o400), ModTime: d.chunks.grant.eval.at, PAXRecords: records,
	})
}

func (d *downloadRecorder) Write(p []byte) (int, error) {
	d.digest.Write(p)
	if _, err := d.mask.Write(p); err != nil {
		return 0, err
	}
	return len(p), d.failure
}

func (d *downloadRecorder) end() error {
	err := d.mask.flush()
	digest := wire.FileDigest{Path: d.file.Path, SizeBytes: d.file.Size}
	if d.masked = d.masked || d.mask.masked; !d.mask.masked {
		digest.SHA256 = fmt.Sprintf("%x", d.digest.Sum(nil))
	}
	if d.count, d.names = d.count+1, d.names+len(digest.Path)+128; d.names <= maxDigestNamesBytes {
		d.digests = append(d.digests, digest)
	}
	if d.digestOnly {
		return d.writeHeader(0, map[string]string{"SALLYPORT.size": fmt.Sprint(digest.SizeBytes), "SALLYPORT.sha256": digest.SHA256})
	}
	return err
}

// close adds to the outcome what is left to record, and returns the size of the archive.
func (d *downloadRecorder) close(o *outcome) int64 {
	if d.digest == nil {
		return 0
	}
	_ = d.mask.flush()
	_ = d.archive.Close() // a download that was cut short leaves an archive that is too
	archive := d.chunks.close()
	o.chunks = append(o.chunks, archive.last...)
	o.leaveOut(audit.PartialMasked, !d.digestOnly && (d.masked || d.mask.masked))
	o.leaveOut(audit.PartialDownload, d.digestOnly)
	return archive.size
}
