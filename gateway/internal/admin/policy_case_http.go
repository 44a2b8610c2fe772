package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/egress"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/suite"
)

// withSecretsOf returns the folder as it would be with a case's secrets in the place of its own, if the case declares any.
func (a *Admin) withSecretsOf(c suite.Case) (*Admin, error) {
	if c.Secrets == nil {
		return a, nil
	}
	assumed := &state.Folder{Dir: a.Dir, Config: a.Config, Logger: a.Logger}
	assumed.Config.Secrets = map[string]config.Secret{}
	for name, secret := range c.Secrets {
		variable := "SECRET_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
		assumed.Config.Secrets[name] = config.Secret{File: state.KeysDir, Env: cmp.Or(secret.Env, variable), Hosts: secret.Hosts, OwnCredentials: secret.OwnCredentials}
	}
	return &Admin{assumed}, assumed.Config.Validate()
}

// secretsSent names the secrets whose placeholders a request has. It may be nil.
func secretsSent(sent *suite.HTTP) []string {
	if sent == nil {
		return nil
	}
	return sortedSet(slices.Concat(sent.Secrets, sent.Misplaced))
}

// httpRequest is what the egress proxy would ask about a request.
func httpRequest(sent suite.HTTP, to policies.Connection, in *admission.Container) (admission.Request, error) {
	lower := func(names []string) (lowered []string) {
		for _, name := range names {
			lowered = append(lowered, strings.ToLower(name))
		}
		return sortedSet(lowered)
	}
	facts := policies.HTTP{
		Scheme: cmp.Or(sent.Scheme, "https"), Method: cmp.Or(sent.Method, http.MethodGet), Query: sortedSet(sent.Query), Headers: lower(sent.Headers),
		SizeBytes: sent.Size, Streamed: sent.Streamed, WebSocket: sent.WebSocket,
		Secrets: sortedSet(sent.Secrets), Misplaced: sortedSet(sent.Misplaced), OwnCredentials: lower(sent.OwnCredentials),
	}
	var err error
	switch facts.Path, err = egress.CanonicalPath(sent.Path, facts.Method); {
	case strings.ContainsAny(sent.Path, "?#"):
		return admission.Request{}, errors.New(`a path has no query; list the names of its parameters under "query"`)
	case err != nil:
		return admission.Request{}, fmt.Errorf("the path cannot be made canonical: %w", err)
	}
	if to.Opened = facts.Scheme == "https"; to.Opened && to.Address != "" && net.ParseIP(to.Host) == nil {
		to.ServerName = cmp.Or(to.ServerName, to.Host)
	}
	return admission.NewHTTPRequest(in, to, facts), nil
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
