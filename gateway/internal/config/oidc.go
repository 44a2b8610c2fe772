package config

import (
	"fmt"
	"net/url"
	"slices"
)

// Issuer is an OpenID Connect issuer whose tokens are accepted.
type Issuer struct {
	// Name is the middle of its principals' names, oidc:NAME:SUBJECT.
	Name string `yaml:"name"`
	// Issuer must equal a token's "iss", and Audience be in its "aud".
	Issuer   string `yaml:"issuer"`
	Audience string `yaml:"audience"`
	// JWKSURL or JWKSFile gives the keys. With neither, they are found by discovery.
	JWKSURL  string `yaml:"jwks_url"`
	JWKSFile string `yaml:"jwks_file"`
	// CA replaces the system's CA certificates, and TokenFile holds a bearer token, for fetching keys.
	CA        string `yaml:"ca"`
	TokenFile string `yaml:"token_file"`
	// SubjectClaim is the claim that names the principal; empty means "sub".
	SubjectClaim string `yaml:"subject_claim"`
	// MaxLifetime is how far in the future a token's expiry may be; 0 means a day.
	MaxLifetime Duration `yaml:"max_lifetime"`
	// LabelClaims maps labels to the claims that give their values.
	LabelClaims map[string]string `yaml:"label_claims"`
	Rules       []ClaimRule       `yaml:"rules"`
}

// ClaimRule gives a role and labels to a token whose claims match all of its patterns.
type ClaimRule struct {
	Claims map[string]string `yaml:"claims"`
	Role   string            `yaml:"role"`
	Labels map[string]string `yaml:"labels"`
}

// validateIssuers does not check roles and labels. Package auth does, since it defines them.
func validateIssuers(v *validation, issuers []Issuer) {
	for i, o := range issuers {
		require := func(ok bool, format string, args ...any) {
			v.require(ok, "oidc[%d].%s", i, fmt.Sprintf(format, args...))
		}
		require(dnsLabel.MatchString(o.Name), "name: %q is not a short name of lower-case letters, digits and hyphens", o.Name)
		require(!slices.ContainsFunc(issuers[:i], func(other Issuer) bool { return other.Name == o.Name }), "name: %q is another issuer's too, so their principals would be confused", o.Name)
		require(!slices.ContainsFunc(issuers[:i], func(other Issuer) bool { return other.Issuer == o.Issuer }), "issuer: %q is listed twice; put its rules in one entry", o.Issuer)
		require(o.Issuer != "", `issuer: give the "iss" claim of its tokens`)
		require(o.Audience != "", `audience: give the "aud" claim of tokens that are meant for this gateway`)
		switch {
		case o.JWKSFile != "":
			require(o.JWKSURL+o.CA+o.TokenFile == "", "jwks_file: nothing is fetched, so leave out jwks_url, ca and token_file")
		case o.JWKSURL != "":
			require(IsKeyURL(o.JWKSURL), "jwks_url: must be an https URL without a password")
		case o.Issuer != "":
			require(IsKeyURL(o.Issuer), "issuer: discovery needs an https URL without a password; otherwise set jwks_url or jwks_file")
		}
		require(o.MaxLifetime >= 0, "max_lifetime: cannot be negative")
		require(len(o.Rules) > 0, "rules: give at least one, or no token gets a role")
		for j, rule := range o.Rules {
			require(len(rule.Claims) > 0, `rules[%d].claims: say whose tokens get the role; {sub: "*"} means everyone whom the issuer knows`, j)
			for claim, pattern := range rule.Claims {
				require(claim != "" && pattern != "", "rules[%d].claims: %q needs a name and a pattern", j, claim)
			}
		}
	}
}

// IsKeyURL reports whether an issuer's keys may be fetched from an address.
func IsKeyURL(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Scheme == "https" && u.Hostname() != "" && u.User == nil
}
