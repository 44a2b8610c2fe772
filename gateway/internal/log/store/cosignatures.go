package store

import "context"

// Cosignature is a checkpoint with the signatures of the log and of the witness that has this public key.
type Cosignature struct {
	Witness    string
	Checkpoint []byte
}

// Cosignatures returns the latest of each witness.
func (q Queries) Cosignatures(ctx context.Context) ([]Cosignature, error) {
	return all(ctx, q, func(c *Cosignature) []any { return []any{&c.Witness, &c.Checkpoint} }, "SELECT witness, checkpoint FROM cosignatures ORDER BY witness")
}

// SetCosignature replaces a witness's latest.
func (tx *Tx) SetCosignature(c Cosignature) error {
	return tx.exec("INSERT INTO cosignatures (witness, checkpoint) VALUES ($1, $2) ON CONFLICT (witness) DO UPDATE SET checkpoint = excluded.checkpoint", c.Witness, c.Checkpoint)
}
