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
	"encoding/json"
	"fmt"
	"unicode/utf8"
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
	// Summary is set in a list that asked for [Filter.Summaries], if the role may read the record's payloads.
	Summary *Summary `json:"summary,omitempty"`
}

// Summary is the little of a record's payloads that a list shows. Callers and programs chose its text.
type Summary struct {
	// Command is the start of the command, of the code, or of the path or address that the action is about, on one line.
	Command string `json:"command,omitempty"`
	Tags    Tags   `json:"tags,omitempty"`
	// ExitCode and Signal say how a program ended.
	ExitCode *int   `json:"exit_code,omitempty"`
	Signal   string `json:"signal,omitempty"`
	// Match is the first place where [Filter.Contains] was found.
	Match *Match `json:"match,omitempty"`
}

// Match is a place where a search found its text.
type Match struct {
	// In is "command", or the name of a payload such as "code", "files" or "stdout".
	In string `json:"in"`
	// Excerpt is the text with a little of what surrounds it.
	Excerpt string `json:"excerpt"`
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

// Payloads maps each payload's name to its bytes. In JSON a payload is an object
// with "content" and "encoding", which is "utf-8", or "base64" for any other bytes.
type Payloads map[string][]byte

type encodedPayload struct {
	Content  string `json:"content"`
	Encoding string `json:"encoding"`
}

// MarshalJSON implements [json.Marshaler].
func (p Payloads) MarshalJSON() ([]byte, error) {
	encoded := make(map[string]encodedPayload, len(p))
	for name, payload := range p {
		if utf8.Valid(payload) {
			encoded[name] = encodedPayload{Content: string(payload), Encoding: "utf-8"}
		} else {
			encoded[name] = encodedPayload{Content: base64.StdEncoding.EncodeToString(payload), Encoding: "base64"}
		}
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Payloads) UnmarshalJSON(data []byte) (err error) {
	var encoded map[string]encodedPayload
	if err := json.Unmarshal(data, &encoded); err != nil {
		return err
	}
	*p = make(Payloads, len(encoded))
	for name, payload := range encoded {
		switch payload.Encoding {
		case "utf-8":
			(*p)[name] = []byte(payload.Content)
		case "base64":
			if (*p)[name], err = base64.StdEncoding.DecodeString(payload.Content); err != nil {
				return fmt.Errorf("payload %q: %w", name, err)
			}
		default:
			return fmt.Errorf("payload %q has the unknown encoding %q", name, payload.Encoding)
		}
	}
	return nil
}

// Erasure is the result of erasing a decision's payloads.
type Erasure struct {
	// Decision is the record that was erased, with all that belongs to it.
	Decision string `json:"decision"`
	// Records counts those that lost payloads. It is 0 if they were erased before.
	Records int `json:"records"`
	// Copies names the logs that a restore replaced and kept in the state folder. They are not erased.
	Copies []string `json:"copies,omitempty"`
}
