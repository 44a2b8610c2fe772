package auth

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
)

// subjectPattern is ASCII, so that no two principals look alike. It fits the longest name of a Kubernetes service account.
var subjectPattern = regexp.MustCompile(`^[!-~]{1,400}$`)

// mapping turns one issuer's verified claims into a principal.
type mapping struct {
	prefix, subjectClaim string
	labelClaims          map[string]string
	rules                []rule
}

type rule struct {
	config.ClaimRule
	patterns map[string]*regexp.Regexp
}

func newMapping(o config.Issuer) (mapping, error) {
	m := mapping{prefix: oidcPrefix + o.Name + ":", subjectClaim: cmp.Or(o.SubjectClaim, "sub"), labelClaims: o.LabelClaims}
	for i, given := range o.Rules {
		labels := map[string]string{}
		maps.Copy(labels, given.Labels)
		for label := range o.LabelClaims {
			if _, twice := labels[label]; twice {
				return mapping{}, fmt.Errorf("rules[%d].labels: %q is in label_claims too; keep one", i, label)
			}
			labels[label] = ""
		}
		if err := checkRoleAndLabels(given.Role, labels); err != nil {
			return mapping{}, fmt.Errorf("rules[%d]: %w", i, err)
		}
		r := rule{ClaimRule: given, patterns: map[string]*regexp.Regexp{}}
		for claim, pattern := range given.Claims {
			var err error
			if r.patterns[claim], err = regexp.Compile(`^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`) + `$`); err != nil {
				return mapping{}, fmt.Errorf("rules[%d].claims: %w", i, err)
			}
		}
		m.rules = append(m.rules, r)
	}
	return m, nil
}

// checkRoleAndLabels applies the same rules as for a stored token.
func checkRoleAndLabels(role string, labels map[string]string) error {
	return CreateOptions{Name: "issued", Role: role, Labels: labels}.validate()
}

func (m mapping) principal(payload []byte) (Principal, error) {
	var c claims
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber() // as floats, two long ids could become one
	if err := decoder.Decode(&c); err != nil {
		return Principal{}, rejected("its claims are malformed")
	}
	subject, _ := claimText(c.find(m.subjectClaim))
	if !subjectPattern.MatchString(subject) {
		return Principal{}, rejected("its claim %q is missing, unverified, or not 1 to 400 ASCII characters without spaces", m.subjectClaim)
	}
	first := slices.IndexFunc(m.rules, c.match)
	if first < 0 {
		return Principal{}, ErrNoRole
	}
	who := Principal{Name: m.prefix + subject, Role: m.rules[first].Role, Labels: map[string]string{}}
	maps.Copy(who.Labels, m.rules[first].Labels)
	for label, claim := range m.labelClaims {
		// Policy may restrict a principal by a label, so a missing one rejects the token.
		value, ok := claimText(c.find(claim))
		if !ok || checkRoleAndLabels(who.Role, map[string]string{label: value}) != nil {
			return Principal{}, rejected("its claim %q is missing, unverified, or not one printable value of at most %d bytes", claim, maxLabelBytes)
		}
		who.Labels[label] = value
	}
	return who, nil
}

type claims map[string]any

// find returns a claim by its name, or by a JSON pointer through objects.
func (c claims) find(name string) any {
	if name == "email" || name == "/email" {
		// Many issuers let a user type any address.
		if verified, _ := claimText(c["email_verified"]); verified != "true" {
			return nil
		}
	}
	pointer, ok := strings.CutPrefix(name, "/")
	if !ok {
		return c[name]
	}
	var value any = map[string]any(c)
	for step := range strings.SplitSeq(pointer, "/") {
		object, _ := value.(map[string]any)
		value = object[strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]
	}
	return value
}

// match reports whether every pattern of a rule matches its claim, or a member of it if that is a list.
func (c claims) match(r rule) bool {
	for name, pattern := range r.patterns {
		claim := c.find(name)
		values, isList := claim.([]any)
		if !isList {
			values = []any{claim}
		}
		if !slices.ContainsFunc(values, func(value any) bool {
			text, ok := claimText(value)
			return ok && pattern.MatchString(text)
		}) {
			return false
		}
	}
	return true
}

func claimText(value any) (string, bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case json.Number:
		return value.String(), true
	case bool:
		return strconv.FormatBool(value), true
	}
	return "", false
}
