package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// Text is folded past either of these.
const unfoldedLines, unfoldedBytes = 24, 2400

// block is a caller's or a program's text, ready to show. Rest is empty unless it is folded.
type block struct {
	ID, Start, Rest string
	RestLines       int
}

func newBlock(id string, content any) block {
	text := fmt.Sprintf("%s", content)
	end := 0
	for line := range strings.Lines(text) {
		if end += len(line); end >= unfoldedBytes || strings.Count(text[:end], "\n") == unfoldedLines {
			break
		}
	}
	if end > unfoldedBytes {
		end = wire.WholeCharacters([]byte(text[:unfoldedBytes]))
	}
	rest := text[end:]
	return block{ID: id, Start: escapeInvisible(text[:end]), Rest: escapeInvisible(rest), RestLines: strings.Count(strings.TrimSuffix(rest, "\n"), "\n") + 1}
}

// decoded returns the bytes of text that the gateway encoded.
func decoded(text, encoding string) []byte {
	data, _ := client.Decode(text, encoding) // the page's proof reports a payload that was changed
	return data
}

type fact struct{ Name, Value string }

// facts lays out a JSON object as names and values.
func facts(object []byte) (list []fact) {
	var members map[string]any
	decoder := json.NewDecoder(bytes.NewReader(object))
	if decoder.UseNumber(); decoder.Decode(&members) != nil {
		return []fact{{"Text", escapeInvisible(string(object))}}
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		value := plainValue(members[name])
		if encoding, ok := members[name+"_encoding"].(string); ok {
			value = string(decoded(value, encoding))
		}
		if n, err := strconv.ParseUint(value, 10, 63); err == nil && strings.HasSuffix(name, "_ms") {
			name, value = strings.TrimSuffix(name, "_ms"), duration(int64(n))
		} else if err == nil && strings.HasSuffix(name, "_bytes") {
			name, value = strings.TrimSuffix(name, "_bytes")+" size", humanize.IBytes(n)
		}
		if value != "" && name != "" && !strings.HasSuffix(name, "_encoding") {
			list = append(list, fact{escapeInvisible(strings.ReplaceAll(name, "_", " ")), escapeUpTo(value, unfoldedBytes)})
		}
	}
	return list
}

func plainValue(value any) string {
	var parts []string
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if inner := plainValue(value[name]); inner != "" {
				parts = append(parts, strings.ReplaceAll(name, "_", " ")+": "+inner)
			}
		}
	case []any:
		for _, item := range value {
			parts = append(parts, plainValue(item))
		}
		return strings.Join(parts, "\n")
	default:
		return fmt.Sprint(value)
	}
	return strings.Join(parts, ", ")
}
