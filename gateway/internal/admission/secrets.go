package admission

import (
	"context"
	"crypto/rand"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
)

// PlaceholderMark is in every placeholder, after the secret's prefix and before the random part.
const PlaceholderMark = "sallyport"

// placeholderLength, which leaves out the prefix, is that of many real keys.
const placeholderLength = 40

// newPlaceholder uses only lower-case letters and digits, which no URL, shell or header needs to escape.
func newPlaceholder(prefix string) string {
	return prefix + (PlaceholderMark + strings.ToLower(rand.Text()+rand.Text()))[:placeholderLength]
}

// Settings returns the secrets and the egress settings that are in effect now.
func (g *Gate) Settings() *config.Live {
	if g.options.Settings == nil {
		return new(config.Default()).Live("")
	}
	return g.options.Settings()
}

// NewHTTPRequest asks to send one HTTP request for a container's program. A negative size means that it is not known.
func NewHTTPRequest(in *Container, to policies.Connection, sent policies.HTTP) Request {
	if sent.Streamed = sent.Streamed || sent.WebSocket || sent.SizeBytes < 0; sent.Streamed {
		sent.SizeBytes = int64(in.sentLimit)
	}
	r := NewConnect(in, to)
	r.http = &sent
	return r
}

// addSecrets tells policy about the secrets that concern a request.
func (r *evaluation) addSecrets(settings *config.Live) error {
	facts := &r.req.Facts
	if len(facts.Caches)+len(facts.Container.Mounts)+len(r.input.Spec.Container.Mounts) > 0 {
		r.input.Host.SecretFiles = secretFiles(settings)
	}
	if to := r.req.connection; to != nil {
		for _, name := range settings.SecretsFor(net.JoinHostPort(to.Host, strconv.Itoa(to.Port))) {
			r.input.HostSecrets = append(r.input.HostSecrets, policies.HostSecret{Name: name, OwnCredentials: settings.Secrets[name].OwnCredentials})
		}
	}
	if c := r.req.in; c != nil {
		facts.Program.Secrets, r.secretVariables = c.Spec.Program.Secrets, c.secretVariables
	} else if err := r.resolveSecrets(settings); err != nil {
		return err
	}
	for _, variable := range slices.Sorted(maps.Keys(r.secretVariables)) {
		if _, set := r.req.Env[variable]; set {
			return problem.Invalid("/env/"+variable, "%s holds the placeholder of the secret %q, and cannot be set; leave it out", variable, r.secretVariables[variable].name)
		}
	}
	return nil
}

// secretVariable is what a variable's placeholder stands for.
type secretVariable struct{ name, prefix string }

// resolveSecrets looks up the secrets that a run or a create names. It adds the hosts of each to the request's
// egress, where policy checks them like any other, unless the request has chosen among them itself.
func (r *evaluation) resolveSecrets(settings *config.Live) error {
	facts := &r.req.Facts
	named := facts.Program.Egress
	facts.Secrets, facts.Program.Egress, r.secretVariables = nil, slices.Clone(named), map[string]secretVariable{}
	for i, name := range facts.Program.Secrets {
		secret, declared := settings.Secrets[name]
		if other, taken := r.secretVariables[secret.Env]; taken {
			return problem.Invalid("/secrets/"+strconv.Itoa(i), "the secrets %q and %q use the same variable; name only one", other.name, name)
		} else if declared {
			r.secretVariables[secret.Env] = secretVariable{name, secret.Prefix}
		}
		entry := policies.NamedSecret{Name: name, Declared: declared}
		if !slices.ContainsFunc(secret.Hosts, func(host string) bool { return slices.Contains(named, host) }) {
			entry.Egress = secret.Hosts
		}
		for _, host := range entry.Egress {
			if !slices.Contains(facts.Program.Egress, host) {
				facts.Program.Egress = append(facts.Program.Egress, host)
			}
		}
		facts.Secrets = append(facts.Secrets, entry)
	}
	return nil
}

// secretFiles returns where the secrets' files outside the state folder are now, and where their links are, since a rotation may move either.
func secretFiles(settings *config.Live) (files []string) {
	for _, file := range settings.SecretFiles() {
		files = append(files, request.ResolvePath(file), filepath.Join(request.ResolvePath(filepath.Dir(file)), filepath.Base(file)))
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(file string) bool { return request.Within(file, settings.Dir) })
}

// prepareSecrets gives a new container its placeholders, and notes the hosts whose TLS is to be opened.
func (g *Grant) prepareSecrets(c *Container) {
	c.Opened = g.eval.opened
	c.secretVariables, c.Placeholders, c.sentLimit = g.eval.secretVariables, map[string]string{}, g.gate.Settings().Egress.Sent
	for _, secret := range c.secretVariables {
		c.Placeholders[secret.name] = newPlaceholder(secret.prefix)
	}
}

// findOpened notes the hosts whose TLS is opened for a request. That comes before the decision, because they add variables.
func (g *Gate) findOpened(ctx context.Context, r *evaluation) error {
	if c := r.req.in; c != nil {
		r.opened = c.Opened
		return nil
	}
	for _, destination := range r.req.Facts.Program.Egress {
		open, err := g.mustOpen(ctx, r.who.Principal, destination)
		if err != nil {
			return err
		}
		if open && !slices.Contains(r.opened, destination) {
			r.opened = append(r.opened, destination)
		}
	}
	return nil
}

// MustOpen reports whether a host:port pair has a secret, or a request rule of the container's owner, now.
func (c *Container) MustOpen(ctx context.Context, destination string) (bool, error) {
	return c.gate.mustOpen(ctx, c.Owner, destination)
}

func (g *Gate) mustOpen(ctx context.Context, who auth.Principal, destination string) (bool, error) {
	if len(g.Settings().SecretsFor(destination)) > 0 {
		return true, nil
	}
	revision, _ := g.options.Policy()
	allowance, err := allowanceUnder(ctx, revision, who)
	return allowance.Opens(destination), err
}

// withPlaceholders returns a program's variables with the container's placeholders. They are
// put in only now, so that neither a decision nor an approval depends on them.
func (c *Container) withPlaceholders(env map[string]string) map[string]string {
	if len(c.secretVariables) == 0 {
		return env
	}
	env = maps.Clone(env)
	for variable, secret := range c.secretVariables {
		env[variable] = c.Placeholders[secret.name]
	}
	return env
}
