package admission

import (
	"bytes"
	"encoding/json"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// A cell's results are bounded in bytes by its limit on collected files, and in number by these.
const (
	maxDisplays     = 1000
	maxDisplayTypes = 16
)

// displayBuffer holds what a cell shows, as the sandbox sent it.
type displayBuffer struct {
	lines bytes.Buffer
	// reserve, if not nil, is asked for the memory first.
	reserve func(size int64) error
}

func (b *displayBuffer) Write(p []byte) (int, error) {
	if b.reserve != nil {
		if err := b.reserve(int64(len(p))); err != nil {
			return 0, err
		}
	}
	return b.lines.Write(p)
}

// parseDisplays returns the lines that are objects of strings, and reports whether it left any out.
func parseDisplays(lines []byte) (displays []map[string]string, dropped bool) {
	displays = []map[string]string{}
	for line := range bytes.Lines(lines) {
		display := parseDisplay(line)
		if len(display) == 0 || len(displays) == maxDisplays {
			dropped = true
			continue
		}
		displays = append(displays, display)
	}
	return displays, dropped
}

// parseDisplay reads member by member, so that a line of countless small ones costs no more memory than its size.
func parseDisplay(line []byte) map[string]string {
	decoder, display := json.NewDecoder(bytes.NewReader(line)), map[string]string{}
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil
	}
	for range maxDisplayTypes + 1 {
		name, _ := decoder.Token() // an error gives neither a name nor the end
		if name == json.Delim('}') {
			return display
		}
		var value string
		mediaType, ok := name.(string)
		if !ok || decoder.Decode(&value) != nil {
			return nil
		}
		display[mediaType] = value
	}
	return nil
}

// recordDisplays masks each value after it is decoded, since JSON's escapes would hide it.
func (g *Grant) recordDisplays(displays []map[string]string, secrets *matcher, o *outcome) {
	list := &chunkWriter{grant: g, name: audit.PayloadResults, previewLimit: audit.PreviewBytes}
	for _, display := range displays {
		masked := map[string]string{}
		for mediaType, value := range display {
			name := secrets.mask(mediaType)
			masked[name] = secrets.mask(value)
			o.leaveOut(audit.PartialMasked, name != mediaType || masked[name] != value)
		}
		_ = wire.Encode(list, masked) // what is not committed goes with the outcome
	}
	o.addPayload(list)
}
