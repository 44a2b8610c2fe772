package egress

import (
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
)

// placeholder stands for a secret in one container.
type placeholder struct {
	secret, text string
	// matcher finds its random part, with or without the secret's prefix.
	matcher *matcher
}

func newPlaceholders(bySecret map[string]string) (all []placeholder) {
	for _, secret := range slices.Sorted(maps.Keys(bySecret)) {
		text := bySecret[secret]
		all = append(all, placeholder{secret, text, newMatcher(text[max(strings.LastIndex(text, admission.PlaceholderMark), 0):])})
	}
	return all
}

// maxDecodings is how many layers of percent-encoding are looked under.
const maxDecodings = 3

// in reports whether a part of a request's head has the placeholder, in any spelling or letter case.
func (p placeholder) in(text string) bool {
	for range maxDecodings + 1 {
		if len(p.matcher.find([]byte(text), nil)) > 0 || len(p.matcher.find([]byte(strings.ToLower(text)), nil)) > 0 {
			return true
		}
		if !strings.Contains(text, "%") {
			break
		}
		text = unescape(text)
	}
	return false
}

// unescape decodes the valid escapes in a text, and leaves the rest.
func unescape(text string) string {
	return percentEscape.ReplaceAllStringFunc(text, func(escape string) string {
		decoded, _ := url.PathUnescape(escape)
		return decoded
	})
}

// credential is a header's value. If it is Basic authentication, text is the decoded user:password.
type credential struct {
	text  string
	basic bool
}

func parseCredential(value string) credential {
	// A bare placeholder, for a value that is base64 already, would decode too.
	if scheme, rest, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") && !strings.Contains(rest, admission.PlaceholderMark) {
		if pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(rest), "=")); err == nil {
			return credential{string(pair), true}
		}
	}
	return credential{text: value}
}

func (c credential) headerValue() string {
	if c.basic {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.text))
	}
	return c.text
}

// hole marks where a placeholder was. No header's value can hold it.
const hole = "\x00"

var (
	// Names are matched in lower case, and with "-" for "_".
	credentialHeader = regexp.MustCompile(`(^|-)(authorization|authentication|auth|cookie|password|api-?key|(auth|access|app|application|secret|subscription|functions)-key|` +
		`(api|auth|access|private|job|deploy|security|session|vault|consul|github)-token)$|^(x-)?(token|key)$|^x-jfrog-art-api$`)
	credentialParameter = regexp.MustCompile(`^(key|token|password|api-?key|(access|auth|api|private|job|oauth)-token|client-secret|subscription-key|x-(amz|goog)-credential|awsaccesskeyid)$`)
	// onlyPlaceholder matches a placeholder after at most a scheme and a parameter's name, as in: Token token="..."
	onlyPlaceholder = regexp.MustCompile(`^([A-Za-z][A-Za-z-]{0,19} +)?([A-Za-z_][\w.-]{0,39}=)?("\x00"|\x00)$`)
	// fillerPassword matches what hosts ask for beside a key that is given as the user.
	fillerPassword = regexp.MustCompile(`^(|\x00|[xX]|x-oauth-basic|api_token)$`)
	userName       = regexp.MustCompile(`^([[:print:]]{0,32}|[[:print:]]{1,64}@[[:print:]]{1,64})$`)
	keyLike        = regexp.MustCompile(`[A-Za-z0-9]{20}`)
)

func plainName(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

// isOwn reports whether a credential has anything that could identify an account, other than a container's placeholders.
func (c credential) isOwn(placeholders []placeholder) bool {
	text := c.text
	if strings.Contains(text, hole) {
		return true
	}
	for _, p := range placeholders {
		text = strings.ReplaceAll(text, p.text, hole)
	}
	user, password, _ := strings.Cut(text, ":")
	switch {
	case !c.basic:
		return text != "" && !onlyPlaceholder.MatchString(text)
	case user == hole:
		return !fillerPassword.MatchString(password)
	}
	// Some hosts take a key as the user, and ignore the password.
	return password != hole || !userName.MatchString(user) || keyLike.MatchString(user)
}

// use is a place where a value is to be put: one of the values of a header.
type use struct {
	placeholder
	header string
	index  int
}

// findCredentials notes where a request has placeholders, and credentials of the program's own.
func (x *exchange) findCredentials() {
	r, facts := x.request, &x.facts
	secrets := map[string]config.Secret{}
	for _, name := range x.settings.SecretsFor(x.to.String()) {
		secrets[name] = x.settings.Secrets[name]
	}
	// elsewhere is all of the head in which no value will be put.
	elsewhere := []string{r.Method, r.Host, r.RequestURI}
	for name, values := range r.Header {
		carries := name != "Proxy-Authorization" && credentialHeader.MatchString(plainName(name))
		for _, secret := range secrets {
			carries = carries || slices.ContainsFunc(secret.Headers, func(header string) bool { return plainName(header) == plainName(name) })
		}
		var used []string
		for i, value := range values {
			c := parseCredential(value)
			if carries && (i > 0 && name != "Cookie" || c.isOwn(x.placeholders)) {
				facts.OwnCredentials = append(facts.OwnCredentials, strings.ToLower(name))
			}
			for _, p := range x.placeholders {
				if x.to.opened && slices.Contains(secrets[p.secret].Headers, name) && !slices.Contains(used, p.secret) && strings.Contains(c.text, p.text) {
					x.uses, used = append(x.uses, use{p, name, i}), append(used, p.secret)
					c.text = strings.Replace(c.text, p.text, hole, 1)
				}
			}
			elsewhere = append(elsewhere, c.text)
		}
		elsewhere, facts.Secrets = append(elsewhere, name), append(facts.Secrets, used...)
	}
	head := strings.Join(elsewhere, "\n")
	for _, p := range x.placeholders {
		if p.in(head) {
			facts.Misplaced = append(facts.Misplaced, p.secret)
		}
	}
	for _, name := range facts.Query {
		if credentialParameter.MatchString(plainName(name)) {
			facts.OwnCredentials = append(facts.OwnCredentials, "?"+name)
		}
	}
	facts.Secrets, facts.OwnCredentials = sortedSet(facts.Secrets), sortedSet(facts.OwnCredentials)
}

// putValues replaces the placeholders that findCredentials accepted, and no others.
func putValues(header http.Header, uses []use, values map[string]string) {
	for _, u := range uses {
		// The header is gone if the program listed it in Connection.
		if fields := header[u.header]; u.index < len(fields) {
			c := parseCredential(fields[u.index])
			c.text = strings.Replace(c.text, u.text, values[u.secret], 1)
			fields[u.index] = c.headerValue()
		}
	}
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
