package client

import "time"

// TokenRequest asks for a new token.
type TokenRequest struct {
	// Name is the principal. Tokens with one name share their work and their quota.
	Name string `json:"name"`
	// Role is agent, author, auditor, approver, monitor or admin.
	Role   string            `json:"role"`
	Labels map[string]string `json:"labels,omitempty"`
	// TTL is how long it lasts, such as "24h" or "30d". Empty means for ever.
	TTL string `json:"ttl,omitempty"`
}

// Token describes a token.
type Token struct {
	ID      string            `json:"id"`
	Name    string            `json:"name"`
	Role    string            `json:"role"`
	Labels  map[string]string `json:"labels,omitempty"`
	Created time.Time         `json:"created"`
	Expires *time.Time        `json:"expires"`
	Revoked *time.Time        `json:"revoked"`
	// Secret is the token itself. It is set once, when the token is made.
	Secret string `json:"token,omitempty"`
}

// TokenList is the answer to listing or revoking tokens.
type TokenList struct {
	Tokens []Token `json:"tokens"`
}
