package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// CodeSuspended is the code of every refusal of a principal that is suspended.
const CodeSuspended = "principal_suspended"

// SuspensionRequest asks to suspend or resume a principal.
type SuspensionRequest struct {
	// Principal is a token's name, or oidc:ISSUER-NAME:SUBJECT.
	Principal string `json:"principal"`
	// Reason is required to suspend. It stays in the log for ever, and the principal is not shown it.
	Reason string `json:"reason,omitempty"`
}

// Suspension describes a principal that is suspended, or was until this call.
type Suspension struct {
	Principal string    `json:"principal"`
	Reason    string    `json:"reason"`
	By        string    `json:"by"`
	Since     time.Time `json:"since"`
	// Unseen is set, in the answer to suspending, if no stored token and no record has this name. It may be misspelt.
	Unseen bool `json:"unseen,omitempty"`
}

// SuspensionList is the answer to listing suspensions.
type SuspensionList struct {
	Suspensions []Suspension `json:"suspensions"`
}

// SuspendPrincipal refuses a principal's requests and ends its work, on every replica. It needs an admin's token.
func (c *Client) SuspendPrincipal(ctx context.Context, req SuspensionRequest) (Suspension, error) {
	return call[Suspension](ctx, c, http.MethodPost, "/v1/principals/suspend", req)
}

// ResumePrincipal lifts a suspension, and returns it. It needs an admin's token.
func (c *Client) ResumePrincipal(ctx context.Context, req SuspensionRequest) (Suspension, error) {
	return call[Suspension](ctx, c, http.MethodPost, "/v1/principals/resume", req)
}

// Suspensions lists the principals that are suspended, oldest first. It needs an admin's or an auditor's token.
func (c *Client) Suspensions(ctx context.Context) (SuspensionList, error) {
	return call[SuspensionList](ctx, c, http.MethodGet, "/v1/principals/suspended", nil)
}

// The kinds of [OwnedSandbox].
const (
	KindSandbox  = "sandbox" // made through REST or MCP
	KindDocker   = "docker"
	KindSnapshot = "snapshot"
)

// OwnedSandbox describes anyone's sandbox or snapshot to an admin.
type OwnedSandbox struct {
	// ID is the one that its owner knows, and Decision the one that the log knows. They differ only for [KindDocker].
	ID        string `json:"id"`
	Decision  string `json:"decision"`
	Kind      string `json:"kind"`
	Principal string `json:"principal"`
	// Name is that of a Docker container.
	Name string `json:"name,omitempty"`
	// State is "running" or "suspended", as in [Sandbox], and "kept" for a snapshot.
	State     string            `json:"state"`
	EndReason string            `json:"end_reason,omitempty"`
	Profile   string            `json:"profile"`
	Image     Image             `json:"image"`
	CreatedAt time.Time         `json:"created_at"`
	ExpiresAt time.Time         `json:"expires_at"`
	DiskKept  bool              `json:"disk_kept,omitempty"`
	Tags      map[string]string `json:"tags,omitempty"`
	// Replica is the one that has it, if the gateway has replicas.
	Replica string `json:"replica,omitempty"`
}

// HasID reports whether id is its own or its decision's.
func (s OwnedSandbox) HasID(id string) bool { return id == s.ID || id == s.Decision }

// OwnedSandboxList is the answer to listing everyone's sandboxes.
type OwnedSandboxList struct {
	Sandboxes []OwnedSandbox `json:"sandboxes"`
	// Unreachable names the replicas that did not answer, whose sandboxes are missing.
	Unreachable []string `json:"unreachable,omitempty"`
}

// SandboxFilter narrows a list of everyone's sandboxes. An empty field matches all.
type SandboxFilter struct{ Principal, ID string }

const adminSandboxes = "/v1/admin/sandboxes"

// AllSandboxes lists every principal's sandboxes and snapshots, oldest first. It needs an admin's token.
func (c *Client) AllSandboxes(ctx context.Context, filter SandboxFilter) (OwnedSandboxList, error) {
	return call[OwnedSandboxList](ctx, c, http.MethodGet, adminSandboxes+"?"+url.Values{"principal": {filter.Principal}, "id": {filter.ID}}.Encode(), nil)
}

// DeleteAnySandbox ends anyone's sandbox and removes its files, or removes anyone's snapshot. It needs an admin's token.
func (c *Client) DeleteAnySandbox(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, adminSandboxes+"/"+url.PathEscape(id), nil)
}

// AnyChanges is [Client.Changes] for anyone's sandbox or snapshot, and resumes nothing. It needs an admin's token.
func (c *Client) AnyChanges(ctx context.Context, id string) (ChangeList, error) {
	return call[ChangeList](ctx, c, http.MethodGet, adminSandboxes+"/"+url.PathEscape(id)+"/changes", nil)
}
