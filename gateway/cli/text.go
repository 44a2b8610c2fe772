package cli

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// asUTF8 follows and drops a byte order mark, such as PowerShell's ">" writes. Code and input are never given to it.
func asUTF8(saved []byte) []byte {
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved); err == nil {
		return decoded
	}
	return saved
}
