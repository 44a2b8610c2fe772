package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"strings"
)

// An access token is this prefix, its claims in base64, a dot, and their MAC.
const accessPrefix = "spa_"

// accessClaims say which sandbox an access token opens, and which token made it.
type accessClaims struct {
	Sandbox string `json:"s"`
	Token   string `json:"t"`
	// Holder is set for an issuer's token, which is stored nowhere, and Issuers is the digest of the settings that gave it that role.
	Holder  *Principal `json:"h,omitempty"`
	Issuers string     `json:"i,omitempty"`
}

// AccessToken returns a secret that stands for who's token in one sandbox, for as long as that token is valid.
// It is stored nowhere, every replica accepts it, and [Tokens.Authenticate] does not.
func (t *Tokens) AccessToken(who Principal, sandbox string) (string, error) {
	claims := accessClaims{Sandbox: sandbox, Token: who.Token}
	if strings.HasPrefix(who.Token, oidcPrefix) {
		claims.Holder, claims.Issuers = &who, t.issuers.digest
	}
	text, _ := json.Marshal(claims) // strings always encode
	return t.signAccess(accessPrefix + base64.RawURLEncoding.EncodeToString(text))
}

func (t *Tokens) signAccess(body string) (string, error) {
	key, err := t.ledger.DeriveSecret("sandboxes' access tokens", sha256.Size)
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(body))
	return body + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)), nil
}

// AuthenticateAccess is [Tokens.Authenticate] for a secret from [Tokens.AccessToken]. The caller must
// let it reach nothing but the sandbox that is returned.
func (t *Tokens) AuthenticateAccess(ctx context.Context, secret string) (who Principal, sandbox string, err error) {
	body, _, _ := strings.Cut(secret, ".")
	signed, err := t.signAccess(body)
	if err != nil {
		return Principal{}, "", err
	}
	if !hmac.Equal([]byte(signed), []byte(secret)) {
		return Principal{}, "", ErrUnknown
	}
	var claims accessClaims
	text, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(body, accessPrefix))
	if err != nil || json.Unmarshal(text, &claims) != nil {
		return Principal{}, "", ErrUnknown
	}
	if claims.Holder != nil {
		if t.issuers == nil || claims.Issuers != t.issuers.digest {
			return Principal{}, "", rejected("the gateway's issuers have changed since it was made; connect to the sandbox again")
		}
		return *claims.Holder, claims.Sandbox, t.Live(ctx, *claims.Holder)
	}
	row, err := t.find(ctx, claims.Token)
	if err == nil {
		who, err = t.holder(row)
	}
	return who, claims.Sandbox, err
}
