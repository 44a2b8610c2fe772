package admission

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// Upload is the body of a put. It is spooled to a file until it is decided, so that policy sees what it
// really contains. The file is unlinked and encrypted with a key of its own, so nothing is left behind.
type Upload struct {
	gate       *Gate
	who        auth.Principal
	digestOnly bool
	file       *os.File
	key        cipher.Block
	size       int64
	sha256     string
}

// uploadDetail is the "detail" payload of a put's decision.
type uploadDetail struct {
	SizeBytes int64  `json:"size_bytes"`
	SHA256    string `json:"sha256"`
}

// Receive reads the body of a put into one of the caller's containers, up to limit bytes.
// The caller closes the upload.
func (g *Gate) Receive(ctx context.Context, who auth.Principal, in *Container, body io.Reader, limit int64) (_ *Upload, err error) {
	allowance, err := g.beforeTransfer(ctx, who, in)
	if err != nil {
		return nil, err
	}
	// The container is not idle while the body arrives.
	in.addCalls(1)
	defer in.addCalls(-1)
	u := &Upload{gate: g, who: who, digestOnly: allowance.Uploads == policies.UploadsDigest}
	key := make([]byte, 32)
	_, _ = rand.Read(key)         // it never fails
	u.key, _ = aes.NewCipher(key) // the size is right
	if u.file, err = os.CreateTemp(g.options.Storage.SpoolDir(), ".upload-"); err != nil {
		return nil, errSpool(err)
	}
	defer func() {
		if err != nil {
			u.Close()
		}
	}()
	if err := os.Remove(u.file.Name()); err != nil {
		return nil, errSpool(err)
	}
	digest, encrypted := sha256.New(), cipher.StreamWriter{S: u.keystream(), W: u.file}
	_, err = io.Copy(io.MultiWriter(digest, iofunc.Writer(func(p []byte) (int, error) {
		if err := errors.Join(ctx.Err(), in.usableBy(who)); err != nil {
			return 0, err
		}
		if err := u.grow(int64(len(p)), limit, allowance); err != nil {
			return 0, err
		}
		n, err := encrypted.Write(p)
		return n, errSpool(err)
	})), body)
	if err != nil {
		return nil, err
	}
	u.sha256 = fmt.Sprintf("%x", digest.Sum(nil))
	return u, nil
}

func errSpool(cause error) error {
	if cause == nil {
		return nil
	}
	return problem.New(http.StatusServiceUnavailable, "upload_unavailable", "the gateway has no room to hold the upload; tell its operator").Retry(5).Because(cause)
}

// grow counts n more bytes against the upload's limit, the principal's budget and the disk.
func (u *Upload) grow(n, limit int64, allowance policies.Allowance) error {
	if n > limit-u.size {
		return errTransferTooLarge(limit)
	}
	u.size += n
	waiting := u.gate.account(u.who.Name).spooledBytes.Add(n)
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(u.file.Fd()), &disk); err != nil {
		return errSpool(err)
	}
	// One principal's uploads take at most half of the disk's room.
	if free := int64(disk.Bavail * uint64(disk.Bsize)); waiting > free {
		return errSpool(fmt.Errorf("the uploads of %s have %d bytes, and the disk of %s has %d more", u.who.Name, waiting, u.file.Name(), free))
	}
	return u.gate.fitsLogBudget(u.who, allowance, waiting)
}

func (u *Upload) keystream() cipher.Stream { return cipher.NewCTR(u.key, make([]byte, aes.BlockSize)) }

// Size is the number of bytes that were sent.
func (u *Upload) Size() int64 { return u.size }

func (u *Upload) open() io.Reader {
	return cipher.StreamReader{S: u.keystream(), R: io.NewSectionReader(u.file, 0, u.size)}
}

// record commits the whole upload under a grant.
func (u *Upload) record(ctx context.Context, g *Grant) error {
	size := int(min(u.size+1, chunkBytes))
	if err := g.reserve(ctx, chunkCopies*size); err != nil {
		return err
	}
	chunks := &chunkWriter{grant: g, name: audit.PayloadUpload, input: true}
	_, err := io.CopyBuffer(iofunc.Writer(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		return chunks.Write(p)
	}), u.open(), make([]byte, size))
	return err
}

// Close gives back the upload's disk space. It is called once.
func (u *Upload) Close() {
	_ = u.file.Close() // nothing in it is needed
	u.gate.account(u.who.Name).spooledBytes.Add(-u.size)
}
