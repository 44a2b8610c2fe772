package rest

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

func bearer(r *http.Request) string {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

// Authenticate returns the holder of a request's bearer token, and has the request cut off if that principal is suspended meanwhile.
// Its error is a problem. One that is suspended already is returned with the error, so that its refusal can be recorded.
func Authenticate(r *http.Request, tokens *auth.Tokens) (auth.Principal, error) {
	secret := bearer(r)
	if secret == "" {
		return auth.Principal{}, problem.New(http.StatusUnauthorized, "token_missing", `send "Authorization: Bearer TOKEN"; "sallyport token create" makes one`)
	}
	who, err := tokens.Authenticate(r.Context(), secret)
	return Identify(r, who, err)
}

// Identify is the rest of [Authenticate], for a door that has had a token of its own protocol's checked.
func Identify(r *http.Request, who auth.Principal, err error) (auth.Principal, error) {
	switch {
	case err == nil:
		if err = connlimit.Identify(r.Context(), who.Name); err == nil {
			watchForSuspension(r.Context(), who.Name)
			return who, nil
		}
	case errors.Is(err, auth.ErrSuspended):
		return who, admission.Suspended()
	case errors.Is(err, auth.ErrUnknown):
		err = problem.New(http.StatusUnauthorized, "token_unknown", "this gateway does not know that token")
	case errors.Is(err, auth.ErrExpired):
		err = problem.New(http.StatusUnauthorized, "token_expired", "the token has expired; ask for a new one")
	case errors.Is(err, auth.ErrRevoked):
		err = problem.New(http.StatusUnauthorized, "token_revoked", "the token was revoked")
	case errors.Is(err, auth.ErrRejected):
		err = problem.New(http.StatusUnauthorized, "token_invalid", "%v", err)
	case errors.Is(err, auth.ErrNoRole):
		err = problem.New(http.StatusForbidden, "role_forbidden", "%v", err)
	case errors.Is(err, auth.ErrIssuer):
		err = problem.New(http.StatusServiceUnavailable, "issuer_unavailable", "%v; the operator's log has the cause", err).Retry(10)
	case r.Context().Err() == nil:
		// Tokens live in the log's database.
		err = errors.Join(ledger.ErrUnavailable, err)
	}
	return auth.Principal{}, err
}

func authorize(who auth.Principal, route Route) error {
	if route.Roles == nil && who.Role == auth.RoleMonitor {
		return problem.New(http.StatusForbidden, "role_forbidden", "the monitor role reads only /metrics")
	}
	if route.Roles == nil || who.Role == auth.RoleAdmin || slices.Contains(route.Roles, who.Role) {
		return nil
	}
	return problem.New(http.StatusForbidden, "role_forbidden", "this route is for the %s role, and the token's is %s", strings.Join(route.Roles, " or "), who.Role)
}
