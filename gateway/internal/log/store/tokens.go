package store

import "context"

// Token is a stored token. Its times are microseconds since 1970, and 0 means never.
type Token struct {
	ID   string
	Hash []byte
	Name string
	Role string
	// Labels is a JSON object.
	Labels                    string
	Created, Expires, Revoked int64
	// Suspended says that its principal is. It is read with the token, so that a request needs one query.
	Suspended bool
}

func (t *Token) fields() []any {
	return []any{&t.ID, &t.Hash, &t.Name, &t.Role, &t.Labels, &t.Created, &t.Expires, &t.Revoked, &t.Suspended}
}

const selectTokens = `SELECT id, hash, name, role, labels, created, expires, revoked,
	EXISTS (SELECT 1 FROM suspensions WHERE principal = tokens.name) FROM tokens `

// Token returns the token with this id, or [ErrNotFound].
func (q Queries) Token(ctx context.Context, id string) (t Token, err error) {
	err = q.one(ctx, selectTokens+"WHERE id = $1", []any{id}, t.fields()...)
	return t, err
}

// Tokens returns every token, oldest first.
func (q Queries) Tokens(ctx context.Context) ([]Token, error) {
	return all(ctx, q, (*Token).fields, selectTokens+"ORDER BY created, id")
}

// InsertToken adds a token.
func (tx *Tx) InsertToken(t Token) error {
	return tx.exec("INSERT INTO tokens (id, hash, name, role, labels, created, expires, revoked) VALUES ($1, $2, $3, $4, $5, $6, $7, 0)",
		t.ID, t.Hash, t.Name, t.Role, t.Labels, t.Created, t.Expires)
}

// RevokeToken marks a token as revoked at the given time.
func (tx *Tx) RevokeToken(id string, at int64) error {
	return tx.exec("UPDATE tokens SET revoked = $1 WHERE id = $2", at, id)
}
