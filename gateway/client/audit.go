package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// EraseRequest asks for a decision's payloads to be erased.
type EraseRequest struct {
	// Reason is kept for ever, so it must not repeat what is being erased.
	Reason string `json:"reason"`
}

// AuditRecords returns one page of the records that the caller may see, without payloads.
func (c *Client) AuditRecords(ctx context.Context, f audit.Filter) (audit.Page, error) {
	return call[audit.Page](ctx, c, http.MethodGet, "/v1/audit/records?"+f.Query().Encode(), nil)
}

// AuditRecord returns a record with the payloads that the caller may read. The gateway records that.
func (c *Client) AuditRecord(ctx context.Context, id string) (audit.Record, error) {
	return call[audit.Record](ctx, c, http.MethodGet, recordPath(id), nil)
}

// Streams names the raw payloads of a decision: its upload, download, stdin, stdout and stderr.
type Streams struct {
	Names []string `json:"names"`
}

// AuditStreams names the raw payloads of a decision that have any bytes and that the caller may read.
func (c *Client) AuditStreams(ctx context.Context, id string) ([]string, error) {
	streams, err := call[Streams](ctx, c, http.MethodGet, recordPath(id)+"/payloads", nil)
	return streams.Names, err
}

// PayloadCutHeader is set on a payload of which the log holds only the start.
const PayloadCutHeader = "Sallyport-Payload-Cut"

// AuditPayload writes the raw bytes of a record's payload to w. The gateway records that.
// If the log holds only the start, that is written and an error says so.
func (c *Client) AuditPayload(ctx context.Context, w io.Writer, id, name string) error {
	response, err := c.send(ctx, http.MethodGet, recordPath(id)+"/payloads/"+url.PathEscape(name), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(w, response.Body); err != nil {
		return fmt.Errorf("the payload is incomplete: %w", err)
	}
	if cut := response.Header.Get(PayloadCutHeader); cut != "" {
		return errors.New(cut)
	}
	return nil
}

// AuditPredicate returns the attestation predicate that a stored input names by "predicate_sha256".
func (c *Client) AuditPredicate(ctx context.Context, digest string) ([]byte, error) {
	return c.fetch(ctx, http.MethodGet, recordPath("predicate-"+digest)+"/payloads/"+audit.PayloadPredicate, nil)
}

// AuditReceipt returns a record's receipt under the latest checkpoint. It is not verified yet.
func (c *Client) AuditReceipt(ctx context.Context, id string) (audit.Receipt, error) {
	text, err := c.fetch(ctx, http.MethodGet, recordPath(id)+"/receipt", nil)
	if err != nil {
		return audit.Receipt{}, err
	}
	return audit.ParseReceipt(text)
}

// AuditCheckpoint returns the latest checkpoint. It is not verified yet.
func (c *Client) AuditCheckpoint(ctx context.Context) (audit.Checkpoint, error) {
	text, err := c.fetch(ctx, http.MethodGet, "/v1/audit/checkpoint", nil)
	if err != nil {
		return audit.Checkpoint{}, err
	}
	return audit.ParseCheckpoint(text)
}

// AuditState describes the log as it is now.
func (c *Client) AuditState(ctx context.Context) (audit.State, error) {
	return call[audit.State](ctx, c, http.MethodGet, "/v1/audit/state", nil)
}

// AuditOverview counts the decisions of a period. Zero times mean the last 24 hours.
func (c *Client) AuditOverview(ctx context.Context, since, until time.Time) (audit.Overview, error) {
	return call[audit.Overview](ctx, c, http.MethodGet, "/v1/audit/overview?"+audit.Filter{Since: since, Until: until}.Query().Encode(), nil)
}

// AuditRevision returns a policy revision as the log stores it.
func (c *Client) AuditRevision(ctx context.Context, digest string) ([]byte, error) {
	return c.fetch(ctx, http.MethodGet, "/v1/audit/revisions/"+url.PathEscape(digest), nil)
}

// AuditInputs calls fn for every decision that matches, with its input and
// messages unless they were erased. The filter's limit is ignored.
func (c *Client) AuditInputs(ctx context.Context, f audit.Filter, fn func(audit.Record) error) error {
	return c.inputs(ctx, f, "full", ContentNone, fn)
}

// AuditStoredInputs is [Client.AuditInputs] with each input as it is stored, which names attestation predicates
// by digest, and has no text in its content.
func (c *Client) AuditStoredInputs(ctx context.Context, f audit.Filter, fn func(audit.Record) error) error {
	return c.inputs(ctx, f, "digest", ContentNone, fn)
}

// ContentScope says which decisions come with the bytes from which their input.content is worked out.
type ContentScope string

// The scopes. ContentListed is the decisions whose stored input lists content.
const (
	ContentNone   ContentScope = ""
	ContentListed ContentScope = "listed"
	ContentAll    ContentScope = "all"
)

// AuditInputsWithContent is [Client.AuditStoredInputs], and gives the decisions in a scope the payload "content", which is for a replay.
func (c *Client) AuditInputsWithContent(ctx context.Context, f audit.Filter, which ContentScope, fn func(audit.Record) error) error {
	return c.inputs(ctx, f, "digest", which, fn)
}

func (c *Client) inputs(ctx context.Context, f audit.Filter, predicates string, which ContentScope, fn func(audit.Record) error) error {
	f.Limit = 0
	query := f.Query()
	if query.Set("predicates", predicates); which != ContentNone {
		query.Set("content", string(which))
	}
	response, err := c.send(ctx, http.MethodGet, "/v1/audit/inputs?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for lines := json.NewDecoder(response.Body); ; {
		var record audit.Record
		if err := lines.Decode(&record); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the gateway's response was cut short: %w", err)
		}
		if err := fn(record); err != nil {
			return err
		}
	}
}

// AuditExport opens an export in the format opa, ocsf, csv or evidence. The caller
// closes it. An export that the gateway could not finish ends in an error, not in EOF.
func (c *Client) AuditExport(ctx context.Context, format string, f audit.Filter) (io.ReadCloser, error) {
	query := f.Query()
	query.Set("format", format)
	response, err := c.send(ctx, http.MethodGet, "/v1/audit/export?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// AuditErase erases the payloads of a decision and of all that belongs to it.
func (c *Client) AuditErase(ctx context.Context, id, reason string) (audit.Erasure, error) {
	return call[audit.Erasure](ctx, c, http.MethodPost, recordPath(id)+"/erase", EraseRequest{Reason: reason})
}

func recordPath(id string) string { return "/v1/audit/records/" + url.PathEscape(id) }

// ReplayRequest asks a gateway to decide recorded inputs again.
type ReplayRequest struct {
	// Candidate is the policy to try. With none, each decision is replayed under its own revision.
	Candidate *Candidate `json:"candidate,omitempty"`
}

// Candidate is a site's policy folder.
type Candidate struct {
	// Files maps the relative path of each rule and data file to its text.
	Files map[string]string `json:"files"`
}

// ReplayReport is what a replay found.
type ReplayReport struct {
	// Candidate is the candidate's digest, if there was one.
	Candidate string `json:"candidate,omitempty"`
	// Each replayed decision is unchanged, newly denied, newly allowed, or changed in some other way.
	Replayed     int `json:"replayed"`
	Unchanged    int `json:"unchanged"`
	NewlyDenied  int `json:"newly_denied"`
	NewlyAllowed int `json:"newly_allowed"`
	// NewlyAsked counts the decisions that would need an approval, and were allowed or denied.
	NewlyAsked int `json:"newly_asked"`
	Changed    int `json:"changed"`
	// Erased decisions matched the filter, and have no input left to replay.
	Erased      int          `json:"erased"`
	Differences []Difference `json:"differences"`
	// WithoutContent decisions were not replayed, because the policy reads an upload that the log does not have.
	WithoutContent int `json:"without_content,omitempty"`
	// Omitted counts the differences that a gateway left off the end of a long list.
	Omitted int `json:"omitted,omitempty"`
	// Failure is one of the errors on which policy failed, if it did. From a gateway it only names the decision.
	Failure string `json:"failure,omitempty"`
}

// Difference counts one principal's decisions that differ in one way because of one
// rule. A decision on which two rules differ is in two of them.
type Difference struct {
	// Change is newly_allowed, newly_denied or newly_warned; other_spec, when an allowed
	// request would get other limits or another container; or other_reasons.
	Change    string `json:"change"`
	Rule      string `json:"rule"`
	Principal string `json:"principal"`
	Count     int    `json:"count"`
	// Examples are the ids of the newest few.
	Examples []string `json:"examples"`
}

// Passed reports whether nothing flipped or, with no candidate, whether nothing differed at all.
func (r ReplayReport) Passed() bool {
	return r.NewlyDenied+r.NewlyAllowed+r.NewlyAsked == 0 && (r.Candidate != "" || r.Changed == 0)
}

// AuditReplay has the gateway decide the matching decisions again. The gateway records that.
func (c *Client) AuditReplay(ctx context.Context, f audit.Filter, req ReplayRequest) (ReplayReport, error) {
	f.Limit = 0
	return call[ReplayReport](ctx, c, http.MethodPost, "/v1/audit/replay?"+f.Query().Encode(), req)
}

// Role returns the role of the client's token.
func (c *Client) Role(ctx context.Context) (string, error) {
	me, err := call[struct{ Role string }](ctx, c, http.MethodGet, "/v1/me", nil)
	return me.Role, err
}
