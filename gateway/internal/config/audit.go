package config

import "time"

// Audit holds the settings of the log.
type Audit struct {
	// Retention is how long payloads are kept; 0 is for ever.
	Retention Duration `yaml:"retention"`
	// MinFree is the free disk below which nothing more is admitted; 0 is the log's default.
	MinFree Size    `yaml:"min_free"`
	Forward Forward `yaml:"forward"`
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
}
