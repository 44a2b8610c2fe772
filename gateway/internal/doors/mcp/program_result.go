package mcp

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

const (
	// maxStructuredFileBytes bounds the collected files that a result holds twice.
	maxStructuredFileBytes = 1 << 20
	// shownBytes is how much of a stream, or of a cell's value, a model gets unless it asks for all.
	shownBytes = 16 << 10
)

// shorten keeps the start and the end of long output, in whole characters.
func (args runArgs) shorten(output []byte) []byte {
	if args.FullOutput || len(output) <= shownBytes {
		return output
	}
	start, end := wire.WholeCharacters(output[:shownBytes/2]), len(output)-shownBytes/2
	for range utf8.UTFMax - 1 {
		if !utf8.RuneStart(output[end]) {
			end++
		}
	}
	return slices.Concat(output[:start], fmt.Appendf(nil, "\n[sallyport: shortened, %d of %d bytes left out here; full_output returns them]\n", end-start, len(output)), output[end:])
}

func describeEnd(text *strings.Builder, ended *client.Result) {
	if ended.ExitCode == nil {
		fmt.Fprintf(text, "%s: %s\n", ended.Status, ended.Detail)
		return
	}
	if fmt.Fprintf(text, "exit code %d\n", *ended.ExitCode); ended.Detail != "" {
		fmt.Fprintf(text, "note: %s\n", ended.Detail)
	}
}

// result is an error result only when the program did not reach its own end.
// A model sees an image only as content, so a result with one has no structured part. Nor has one with large files.
func (args runArgs) result(ran sandboxes.Result, err error) (*sdk.CallToolResult, error) {
	if err != nil {
		return nil, err
	}
	files := ran.Files
	ran.Files, ran.Stdout, ran.Stderr = nil, args.shorten(ran.Stdout), args.shorten(ran.Stderr)
	response := ran.Response()
	if process := response.Process; process != nil {
		return addNotice(decidedResult(&response, &response.Decision, "process_id: "+process.ID+"\n"+asJSON(process)), response.Resumed), nil
	}
	var text strings.Builder
	ended := response.Result
	encodeIfInflated(&ended.Stdout, &ended.StdoutEncoding)
	encodeIfInflated(&ended.Stderr, &ended.StderrEncoding)
	describeEnd(&text, ended)
	list(&text, "warning: ", response.Decision.Warnings)
	section(&text, "stdout", ended.Stdout, ended.StdoutEncoding)
	section(&text, "stderr", ended.Stderr, ended.StderrEncoding)
	figures := args.showDisplays(&text, ended.Results)
	result := decidedResult(&response, &response.Decision, text.String())
	result.IsError, result.Content = ended.ExitCode == nil, append(result.Content, figures...)
	size, hasImage := 0, len(figures) > 0
	for _, file := range files {
		content := fileContent(file.Path, file.Content)
		result.Content = append(result.Content, &sdk.TextContent{Text: fmt.Sprintf("collected %q:", file.Path)}, content)
		_, isImage := content.(*sdk.ImageContent)
		size, hasImage = size+len(file.Path)+len(file.Content), hasImage || isImage
	}
	if addNotice(result, response.Resumed); hasImage || size > maxStructuredFileBytes {
		result.StructuredContent = nil
		return result, nil
	}
	ended.Files = wire.Files(files)
	for i := range ended.Files {
		encodeIfInflated(&ended.Files[i].Content, &ended.Files[i].Encoding)
	}
	return result, nil
}

// showDisplays writes a cell's values as text, and returns those that are images. It shortens the others in place.
func (args runArgs) showDisplays(text *strings.Builder, displays []map[string]string) (figures []sdk.Content) {
	for _, display := range displays {
		if figure := imageIn(display); figure != nil {
			figures = append(figures, figure)
			continue
		}
		for mediaType, value := range display {
			display[mediaType] = string(args.shorten([]byte(value)))
		}
		// A table's plain text says what its HTML does, in far fewer tokens.
		section(text, "result", cmp.Or(display["text/markdown"], display["text/plain"], display[slices.Min(slices.Collect(maps.Keys(display)))]), client.EncodingUTF8)
	}
	return figures
}

func imageIn(display map[string]string) sdk.Content {
	for _, mediaType := range imageTypes {
		data, _ := base64.StdEncoding.DecodeString(display[mediaType]) // what is not an image is shown as text
		if image, ok := fileContent("", data).(*sdk.ImageContent); ok {
			return image
		}
	}
	return nil
}
