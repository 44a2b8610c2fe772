// Package audit is the format of Sallyport's log, and its offline verifier.
//
// The log is an RFC 6962 Merkle tree of [Leaf] values, under signed C2SP
// checkpoints. A leaf commits to its payloads with salted hashes, so payloads
// can be erased while every proof still holds. Nothing here opens a database
// or the network: a public key and the bytes to check are enough.
package audit

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
)

// SaltSize is the length of a payload's salt.
const SaltSize = 32

// Record is a leaf at its place in the log.
type Record struct {
	Index int64 `json:"index"`
	Leaf  Leaf  `json:"leaf"`
	// Bytes is the leaf as it was hashed. Proofs are about these bytes.
	Bytes []byte `json:"bytes,omitempty"`
	// Payloads and their Salts are there when they were asked for, may be seen and were not erased.
	Payloads Payloads          `json:"payloads,omitempty"`
	Salts    map[string][]byte `json:"salts,omitempty"`
	Erased   bool              `json:"erased,omitempty"`
	// Outcome is, in a list, the status of a decision's outcome. It is empty until there is one.
	Outcome string `json:"outcome,omitempty"`
}

// Commit returns the commitment to a payload: HMAC-SHA-256 of its bytes, keyed
// with the salt, in base64.
func Commit(salt, payload []byte) string {
	mac := hmac.New(sha256.New, salt)
	mac.Write(payload)
	return base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// CheckPayloads reports a payload that is not the one to which the leaf commits.
// A missing payload is not an error.
func (r Record) CheckPayloads() error {
	for name, payload := range r.Payloads {
		if salt := r.Salts[name]; len(salt) != SaltSize || Commit(salt, payload) != r.Leaf.Payloads[name] {
			return fmt.Errorf("%w: payload %q of record %d does not match its commitment", ErrInvalid, name, r.Index)
		}
	}
	return nil
}

// Variable stands in the log for the value of an environment variable. Whoever
// knows the value can show that it was the one: Commit(Salt, value) is the Commitment.
type Variable struct {
	Name       string `json:"name"`
	SizeBytes  int    `json:"size_bytes"`
	Salt       []byte `json:"salt"`
	Commitment string `json:"commitment"`
}
