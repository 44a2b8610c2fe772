package egress

import (
	"bytes"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
)

// FilterLog returns an output for the standard logger. When a host sends more than its answer announced,
// net/http quotes the excess there, and that may hold a secret's value. It has no setting to prevent this.
func FilterLog(out io.Writer) io.Writer {
	return iofunc.Writer(func(line []byte) (int, error) {
		if bytes.Contains(line, []byte("Unsolicited response")) {
			return len(line), nil
		}
		return out.Write(line)
	})
}
