package mcp

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// receiptKey holds a decision's receipt in a result's _meta, where it costs the model nothing.
const receiptKey = "dev.sallyport/receipt"

// imageTypes are those that models can see.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// toolResult has text, and the REST response. Each must be complete, because some hosts
// show the model only the content, and others only the structured part if there is one.
func toolResult(structured any, text string) *sdk.CallToolResult {
	return &sdk.CallToolResult{StructuredContent: structured, Content: []sdk.Content{&sdk.TextContent{Text: text}}}
}

// decidedResult is [toolResult] for a value that holds a decision. It moves the receipt out of the decision.
func decidedResult(structured any, decision *client.Decision, text string) *sdk.CallToolResult {
	result := toolResult(structured, text)
	if decision != nil && decision.Receipt != "" {
		result.Meta, decision.Receipt = sdk.Meta{receiptKey: decision.Receipt}, ""
	}
	return result
}

// jsonResult is a result that a model reads best as JSON.
func jsonResult(value any) *sdk.CallToolResult { return toolResult(value, asJSON(value)) }

func asJSON(value any) string {
	text, _ := json.Marshal(value) // only wire types come here
	return string(text)
}

func refusal(problem client.Problem) *sdk.CallToolResult {
	text := problem.Error()
	if problem.Code == client.CodeDenied {
		text = explain(*problem.Decision)
	}
	result := decidedResult(problem, problem.Decision, text)
	result.IsError = true
	return result
}

// explain tells a model what policy said, and what to do about it.
func explain(decision client.Decision) string {
	var text strings.Builder
	switch {
	case decision.Allow:
		fmt.Fprintf(&text, "Allowed, under the %s profile (decision %s).\n", decision.Profile, decision.ID)
	case len(decision.Asks) > 0:
		fmt.Fprintf(&text, "This needs a person's approval; nothing ran (decision %s).\n", decision.ID)
	default:
		fmt.Fprintf(&text, "Denied by policy; nothing ran (decision %s).\n", decision.ID)
	}
	list(&text, "- ", decision.Violations)
	list(&text, "- ", decision.Asks)
	list(&text, "- warning: ", decision.Warnings)
	if approval := decision.Approval; approval != nil && !decision.Allow {
		text.WriteString(advise(*approval))
	}
	if len(decision.Fix) > 0 {
		fmt.Fprintf(&text, "Apply this JSON Patch to the arguments and call again: %s\n", asJSON(decision.Fix))
	}
	return text.String()
}

func list(text *strings.Builder, bullet string, violations []client.Violation) {
	for _, v := range violations {
		fmt.Fprintf(text, "%s%s at %s: %s. %s\n", bullet, v.Rule, v.Field, strings.TrimSuffix(v.Message, "."), v.Hint)
	}
}

// addNotice tells the model that its sandbox was resumed, if it was.
func addNotice(result *sdk.CallToolResult, resumed *client.Resumed) *sdk.CallToolResult {
	if resumed != nil {
		result.Content = append(result.Content, &sdk.TextContent{Text: "Note: " + resumed.Detail + "."})
	}
	return result
}

// inflates reports whether the SDK's JSON, which also escapes HTML, would add more than the text's own size, and 4 KiB.
func inflates[Text string | []byte](text Text) bool {
	added := 0
	for i := range len(text) {
		if c := text[i]; c == '<' || c == '>' || c == '&' || c < ' ' && c != '\n' && c != '\r' && c != '\t' {
			added += len(`\u003c`) - 1
		}
	}
	return added > len(text)+4<<10
}

func encodeIfInflated(text, encoding *string) {
	if *encoding == client.EncodingUTF8 && inflates(*text) {
		*text, *encoding = base64.StdEncoding.EncodeToString([]byte(*text)), client.EncodingBase64
	}
}

func section(text *strings.Builder, name, output, encoding string) {
	if encoding != client.EncodingUTF8 {
		name += " (" + encoding + ")"
	}
	if output != "" {
		fmt.Fprintf(text, "--- %s ---\n%s\n", name, strings.TrimSuffix(output, "\n"))
	}
}

// fileContent goes by a file's bytes, since its name is the program's choice.
func fileContent(path string, content []byte) sdk.Content {
	mediaType := http.DetectContentType(content)
	switch {
	case slices.Contains(imageTypes, mediaType):
		return &sdk.ImageContent{Data: content, MIMEType: mediaType}
	case utf8.Valid(content) && !inflates(content):
		return &sdk.TextContent{Text: string(content)}
	}
	absolute, _ := request.SandboxPath("", path) // it has been read
	uri := url.URL{Scheme: "sandbox", Path: absolute}
	return &sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: uri.String(), MIMEType: "application/octet-stream", Blob: content}}
}
