package config

import (
	"strings"
	"testing"
)

func TestIssuers(t *testing.T) {
	const entry = "- {name: corp, issuer: 'https://id.example', audience: sallyport, rules: [{claims: {mfa: true}, role: agent}]}\n"
	if c, err := parse([]byte("oidc:\n" + entry)); err != nil || c.OIDC[0].Rules[0].Claims["mfa"] != "true" {
		t.Fatal(c.OIDC, err)
	}
	with := func(old, changed string) string { return strings.Replace(entry, old, changed, 1) }
	for want, entries := range map[string]string{
		`oidc[0].name: "a:b"`:        with("corp", "'a:b'"),
		"oidc[0].issuer: give":       with("issuer: 'https://id.example',", ""),
		"oidc[0].audience":           with("audience: sallyport,", ""),
		"discovery needs an https":   with("https:", "http:"),
		"oidc[0].jwks_url":           with("rules", "jwks_url: 'https://u:p@id.example', rules"),
		"nothing is fetched":         with("rules", "jwks_file: keys.json, ca: ca.pem, rules"),
		"oidc[0].rules: give":        with("{claims: {mfa: true}, role: agent}", ""),
		"say whose tokens":           with("mfa: true", ""),
		"needs a name and a pattern": with("true", "''"),
		`unknown key "claim"`:        with("claims", "claim"),
		"oidc[1].name":               entry + with("id.example", "id2.example"),
		"listed twice":               entry + with("corp", "other"),
	} {
		if _, err := parse([]byte("oidc:\n" + entries)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
