package e2b

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// authenticate takes a token for a control route, and an access token for a call to a sandbox. Only that
// access token says which sandbox the call reaches. It sets k.who even with an error, if the caller is known.
func (d *door) authenticate(k *call, kind kind) error {
	r := k.Request()
	key := strings.TrimSpace(r.Header.Get("X-Api-Key"))
	// The interpreter's SDK sends only the second of these with its calls about contexts.
	access := cmp.Or(r.Header.Get("X-Access-Token"), r.Header.Get("E2b-Traffic-Access-Token"))
	var who auth.Principal
	var err error
	switch {
	case kind != control && access != "":
		who, k.id, err = d.Tokens.AuthenticateAccess(k.ctx, access)
	case kind != control && kind != unserved:
		return problem.New(http.StatusUnauthorized, "token_missing",
			"send the sandbox's access token as X-Access-Token; a signed URL is not served, so use files.read and files.write")
	case key == "":
		return problem.New(http.StatusUnauthorized, "token_missing", `set E2B_API_KEY to a token from "sallyport token create"`)
	default:
		who, err = d.Tokens.Authenticate(k.ctx, key)
	}
	who, err = rest.Identify(r, who, err)
	caller, badTags := rest.Caller(r, who, admission.DoorE2B)
	k.who = caller
	switch named := targetOf(r).sandbox; {
	case err != nil || badTags != nil:
		return cmp.Or(err, badTags)
	case who.Role != auth.RoleAgent && who.Role != auth.RoleAdmin:
		return problem.New(http.StatusForbidden, "role_forbidden", "the %s role may not use sandboxes; use an agent's token", who.Role)
	case kind != control && access != "" && named != "" && named != k.id:
		return problem.New(http.StatusUnauthorized, "token_for_another_sandbox", "that access token opens another sandbox; Sandbox.connect gives the one for this")
	}
	return nil
}
