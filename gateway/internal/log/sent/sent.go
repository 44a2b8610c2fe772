// Package sent reads back the code, files and upload of a decision, and puts their text back into its stored policy input.
// The log holds those bytes once, in the decision's payloads.
package sent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
)

// Payload names the [Bytes] that come with an input for a replay, as JSON. The log has no such payload.
const Payload = "content"

// Fetch writes the raw bytes of a decision's payload.
type Fetch func(ctx context.Context, w io.Writer, id, name string) error

// Bytes is as much of what a request sent as policy reads.
type Bytes struct {
	content.Sent
	// NoUpload says that the request had an upload, and that the log does not.
	NoUpload bool `json:"no_upload,omitempty"`
}

// Load takes a decision with its payloads, and its input. It calls fetch only for an upload.
func Load(ctx context.Context, record audit.Record, in *policies.Input, fetch Fetch) (b Bytes, err error) {
	b.Code = record.Payloads[audit.PayloadCode]
	if in.Action == policies.ActionPut {
		b.Upload, err = loadUpload(ctx, record.Leaf, in, fetch)
		if b.NoUpload = errors.Is(err, errNoUpload); b.NoUpload {
			err = nil
		}
	} else if text := record.Payloads[audit.PayloadFiles]; text != nil {
		err = b.decodeFiles(text)
	}
	if err != nil {
		return Bytes{}, fmt.Errorf("reading the content of decision %s: %w", record.Leaf.ID, err)
	}
	return b, nil
}

func (b *Bytes) decodeFiles(text []byte) (err error) {
	var stored wire.Sent
	if err := json.Unmarshal(text, &stored); err != nil {
		return err
	}
	b.Files = make(map[string][]byte, len(stored.Files))
	for _, file := range stored.Files {
		if b.Files[file.Path], err = client.Decode(file.Content, file.Encoding); err != nil {
			return err
		}
	}
	b.Stdin, err = client.Decode(stored.Stdin, stored.StdinEncoding)
	return err
}

// Listed reports whether a stored input may list content. It is quick, and never wrongly false.
func Listed(input []byte) bool { return bytes.Contains(input, []byte(`"content":[`)) }

// Attach adds the [Payload] to a decision that has its payloads, if it is in the scope.
func Attach(ctx context.Context, record audit.Record, which client.ContentScope, fetch Fetch) error {
	if input := record.Payloads[audit.PayloadInput]; input == nil || which == client.ContentNone || which == client.ContentListed && !Listed(input) {
		return nil
	}
	_, b, err := loadStored(ctx, record, fetch)
	if err == nil {
		record.Payloads[Payload], err = json.Marshal(b)
	}
	return err
}

// Decode returns the bytes that came with a record as its [Payload].
func Decode(record audit.Record) (b Bytes, err error) {
	if err := json.Unmarshal(record.Payloads[Payload], &b); err != nil {
		return b, fmt.Errorf("reading the content of decision %s: %w", record.Leaf.ID, err)
	}
	return b, nil
}

func loadStored(ctx context.Context, record audit.Record, fetch Fetch) (*policies.Input, Bytes, error) {
	var in policies.Input
	if err := json.Unmarshal(record.Payloads[audit.PayloadInput], &in); err != nil {
		return nil, Bytes{}, fmt.Errorf("reading the input of decision %s: %w", record.Leaf.ID, err)
	}
	b, err := Load(ctx, record, &in, fetch)
	return &in, b, err
}

// Complete gives an input from the log the content that a gateway with this revision would have seen. What was
// recorded stays as it is, and gets its text back. It returns false if the revision reads something that the log lacks.
func (b Bytes) Complete(in *policies.Input, revision *policies.Revision) bool {
	reads := revision.ContentReads()
	switch {
	case in.Content != nil:
		return len(content.Restore(in.Content, in.ContentRequest(), b.Sent)) == 0 || !reads.Text
	case reads.Any && b.NoUpload:
		return false
	case reads.Any:
		revision.ReadContent(in, b.Sent)
	}
	return true
}

// RestoreJSON returns a decision's stored input with the text of its content, and adds or drops no other member.
// missing has a JSON pointer into the input for each text that the log lacks.
func RestoreJSON(ctx context.Context, record audit.Record, fetch Fetch) (input []byte, missing []string, err error) {
	if input = record.Payloads[audit.PayloadInput]; !Listed(input) {
		return input, nil, nil
	}
	in, b, err := loadStored(ctx, record, fetch)
	if err != nil || len(in.Content) == 0 {
		return input, nil, err
	}
	for _, i := range content.Restore(in.Content, in.ContentRequest(), b.Sent) {
		missing = append(missing, fmt.Sprintf("/content/%d/text", i))
	}
	var members map[string]json.RawMessage
	if err := json.Unmarshal(input, &members); err != nil {
		return nil, nil, err
	}
	if members["content"], err = json.Marshal(in.Content); err != nil {
		return nil, nil, err
	}
	input, err = json.Marshal(members)
	return input, missing, err
}
