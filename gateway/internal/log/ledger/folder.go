package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// InspectFolder is [Inspect] for the log of a state folder or a backup. url is
// the folder's PostgreSQL database, if any; a database in the folder comes first.
func InspectFolder(ctx context.Context, dir, url string) (*Reader, error) {
	return openDatabase(ctx, dir, url, nil)
}

// VerifyFolder is [Reader.Verify] for a folder. It also checks the database against the
// folder's public key and saved checkpoint. Those catch a swapped database, but whoever could
// swap it could change them too, so the report does not count them as trusted.
func VerifyFolder(ctx context.Context, dir, url string, given audit.Trust, progress audit.Progress) (audit.Report, error) {
	trust, err := folderTrust(dir, given)
	if err != nil {
		return audit.Report{}, err
	}
	reader, err := InspectFolder(ctx, dir, url)
	if err != nil {
		return audit.Report{}, err
	}
	defer reader.Close()
	report, err := reader.Verify(ctx, trust, progress)
	if err != nil {
		return audit.Report{}, err
	}
	report.KeyTrusted, report.Witnessed = given.Key != nil, given.Witnessed()
	return report, nil
}

// folderTrust adds the folder's checkpoint, and its key if none was given.
func folderTrust(dir string, trust audit.Trust) (audit.Trust, error) {
	if trust.Key == nil {
		key, found, err := readOptional(filepath.Join(dir, PublicKeyFile), audit.ParseKey)
		if err != nil {
			return trust, err
		} else if found {
			trust.Key = &key
		}
	}
	anchor, found, err := readOptional(filepath.Join(dir, anchorFile), audit.ParseCheckpoint)
	if found {
		trust.Checkpoints = append(slices.Clone(trust.Checkpoints), anchor)
	}
	return trust, err
}

func readOptional[T any](path string, parse func([]byte) (T, error)) (value T, found bool, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return value, false, nil
	} else if err != nil {
		return value, false, err
	}
	if value, err = parse(data); err != nil {
		return value, false, fmt.Errorf("%s: %w", path, err)
	}
	return value, true, nil
}
