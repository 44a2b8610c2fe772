package wire

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// maxTokenTTL keeps a lifetime within what a [time.Duration] holds.
const maxTokenTTL = 100 * 365 * 24 * time.Hour

// Tokens manages tokens in their wire form, for REST and the command line alike.
type Tokens struct {
	Store *auth.Tokens
	// By is the principal in whose name changes are recorded.
	By string
}

// Create makes a token. The result holds its secret.
func (t Tokens) Create(ctx context.Context, req client.TokenRequest) (client.Token, error) {
	options := auth.CreateOptions{Name: req.Name, Role: req.Role, Labels: req.Labels}
	if req.TTL != "" {
		milliseconds, err := policies.ParseDuration(req.TTL)
		if err != nil {
			return client.Token{}, problem.Invalid("/ttl", "%v", err)
		}
		if milliseconds <= 0 || milliseconds > maxTokenTTL.Milliseconds() {
			return client.Token{}, problem.Invalid("/ttl", "want more than 0 and at most 100 years; leave it out for a token that never expires")
		}
		options.TTL = time.Duration(milliseconds) * time.Millisecond
	}
	secret, token, err := t.Store.Create(ctx, t.By, options)
	if errors.Is(err, auth.ErrInvalid) {
		err = problem.New(http.StatusBadRequest, "invalid_token_request", "%.300v", err)
	}
	if err != nil {
		return client.Token{}, err
	}
	created := tokenList(token).Tokens[0]
	created.Secret = secret
	return created, nil
}

// List describes every token.
func (t Tokens) List(ctx context.Context) (client.TokenList, error) {
	tokens, err := t.Store.List(ctx)
	return tokenList(tokens...), err
}

// Revoke revokes the token with an id, or all with a name, and lists those that it revoked.
func (t Tokens) Revoke(ctx context.Context, idOrName string) (client.TokenList, error) {
	tokens, err := t.Store.Revoke(ctx, t.By, idOrName)
	if errors.Is(err, auth.ErrUnknown) {
		// What was given is not repeated: it may be a token's secret, pasted by mistake.
		err = problem.New(http.StatusNotFound, "token_not_found", `no token has that id or name; "sallyport token list" shows them`)
	}
	return tokenList(tokens...), err
}

func tokenList(tokens ...auth.Token) client.TokenList {
	list := client.TokenList{Tokens: make([]client.Token, len(tokens))}
	for i, t := range tokens {
		list.Tokens[i] = client.Token{ID: t.ID, Name: t.Name, Role: t.Role, Labels: t.Labels, Created: t.Created, Expires: t.Expires, Revoked: t.Revoked}
	}
	return list
}
