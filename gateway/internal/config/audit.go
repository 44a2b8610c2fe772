package config

import (
	"errors"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/transparency-dev/formats/note"
)

// Audit holds the settings of the log.
type Audit struct {
	// Retention is how long payloads are kept; 0 is for ever.
	Retention Duration `yaml:"retention"`
	// MinFree is the free disk below which nothing more is admitted; 0 is the log's default.
	MinFree   Size      `yaml:"min_free"`
	Forward   Forward   `yaml:"forward"`
	Witnesses []Witness `yaml:"witnesses"`
	// SealTo is an age public key, to which the values of variables are sealed.
	SealTo string `yaml:"seal_to"`
}

// Witness names a witness that cosigns checkpoints.
type Witness struct {
	// URL is what comes before /add-checkpoint, and Key is its public key in the signed-note format.
	URL    string `yaml:"url"`
	Key    string `yaml:"key"`
	CAFile string `yaml:"ca_file"`
}

// Recipient returns the key that SealTo names; nil if there is none.
func (a Audit) Recipient() (age.Recipient, error) {
	if a.SealTo == "" {
		return nil, nil
	}
	recipients, err := age.ParseRecipients(strings.NewReader(strings.TrimSpace(a.SealTo))) //nolint:staticcheck // it takes post-quantum keys, and also those that people have
	if err != nil || len(recipients) != 1 {
		// The library's error could quote a private key.
		return nil, errors.New(`audit.seal_to: want one age public key, which begins with age1; "age-keygen -y KEYFILE" prints it`)
	}
	return recipients[0], nil
}

// Forward names an HTTP sink.
type Forward struct {
	URL       string `yaml:"url"`
	TokenFile string `yaml:"token_file"`
	CAFile    string `yaml:"ca_file"`
}

func (a Audit) validate(v *validation) {
	v.require(a.Retention == 0 || a.Retention >= Duration(time.Second), "audit.retention: must be at least 1s, such as 90d; leave it out to keep payloads for ever")
	v.require(a.MinFree == 0 || a.MinFree >= 1<<20, "audit.min_free: must be at least 1MiB")
	v.require(a.Forward.URL != "" || a.Forward == (Forward{}), "audit.forward.url: name the sink")
	_, err := a.Recipient()
	v.require(err == nil, "%v", err)
	names := map[string]bool{}
	for i, witness := range a.Witnesses {
		v.require(witness.URL != "", "audit.witnesses[%d].url: name the witness", i)
		key, err := note.NewVerifierForCosignatureV1(witness.Key)
		if v.require(err == nil, "audit.witnesses[%d].key: want the witness's public key, written NAME+HASH+KEY", i); err == nil {
			v.require(!names[key.Name()], "audit.witnesses[%d].key: %q is listed twice", i, key.Name())
			names[key.Name()] = true
		}
	}
}
