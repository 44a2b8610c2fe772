package replay

import (
	"fmt"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/sent"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
)

// contentScope says of which decisions a replay needs the bytes. reads is the candidate's, if there is one.
func contentScope(hasCandidate bool, reads policies.ContentReads) client.ContentScope {
	switch {
	case !hasCandidate:
		return client.ContentListed
	case reads.Any:
		return client.ContentAll
	}
	return client.ContentNone
}

// errReadsText refuses a candidate whose verdicts could spell out code and files for a caller who may not read them.
func errReadsText() error {
	return problem.New(http.StatusForbidden, "role_forbidden",
		"the candidate reads the text, command or sha256 of input.content, or passes all of it or of the input to a builtin, "+
			"and an author may not read code or files; have an auditor replay it, or leave that rule out")
}

// completeContent gives an input the content that the revision reads. It returns false if the log lacks some of that.
func (r replayer) completeContent(record audit.Record, in *policies.Input, revision *policies.Revision) (bool, error) {
	reads := revision.ContentReads()
	if reads.Any && (in.Content == nil || reads.Text) {
		if record.Payloads[sent.Payload] == nil {
			return false, fmt.Errorf("decision %s came without its content, which its policy reads", record.Leaf.ID)
		}
		bytes, err := sent.Decode(record)
		if err != nil || !bytes.Complete(in, revision) {
			return false, err
		}
	}
	if r.hidesText {
		// Such a candidate is refused if it is seen to read these. This holds even if that analysis has missed it.
		in.Content = content.Stored(in.Content)
		for i, item := range in.Content {
			if item.SHA256 != "" {
				in.Content[i].SHA256 = "withheld"
			}
		}
	}
	return true, nil
}
