package config

import (
	"net"
	"net/url"
	"strings"
	"time"
)

// databaseVariable overrides database.url, so that the password need not be in the file.
const databaseVariable = "SALLYPORT_DATABASE_URL"

// Database names the PostgreSQL database, if any, that holds the log in place of the state folder.
type Database struct {
	URL string `yaml:"url"`
}

// validate never quotes the URL.
func (d Database) validate(v *validation) {
	const name = "database.url or " + databaseVariable
	rest, isPostgres := strings.CutPrefix(strings.Replace(d.URL, "postgresql://", "postgres://", 1), "postgres://")
	v.require(isPostgres || d.URL == "", "%s: write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE", name)
	// A bare / or ? in a password would make part of it parse as the host, which error messages show.
	_, err := url.Parse(d.URL)
	end := strings.IndexAny(rest, "/?#")
	malformed := err != nil || strings.Count(rest, "@") > 1 || end >= 0 && strings.Contains(rest[end:], "@")
	v.require(!isPostgres || !malformed, "%s: this is not a URL; in a password or an option, write @ as %%40, / as %%2F, ? as %%3F, # as %%23 and %% as %%25", name)
}

// redacted keeps only the host and the database's name. A password can be in the options too.
func (d Database) redacted() Database {
	parsed, err := url.Parse(d.URL)
	if err != nil {
		return Database{}
	}
	return Database{URL: (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()}
}

// addressVariable overrides replica.address, so that replicas can share one file.
const addressVariable = "SALLYPORT_REPLICA_ADDRESS"

// Replica holds the settings of a gateway whose log is in PostgreSQL.
type Replica struct {
	// Address is where the other replicas reach this one. A port of 0 is any free one.
	Address string `yaml:"address"`
	// Listen is where it listens for them, if not at Address.
	Listen string `yaml:"listen"`
	// Lease is how long it may miss heartbeats before the others consider it lost and close its work.
	Lease Duration `yaml:"lease"`
}

func (r Replica) validate(v *validation) {
	host, _, err := net.SplitHostPort(r.Address)
	v.require(err == nil && host != "" && !net.ParseIP(host).IsUnspecified(),
		"replica.address or %s: %q is not a HOST:PORT at which other replicas can reach this one", addressVariable, r.Address)
	_, _, err = net.SplitHostPort(r.Listen)
	v.require(err == nil || r.Listen == "", "replica.listen: %q is not HOST:PORT", r.Listen)
	v.require(r.Lease >= Duration(time.Second), "replica.lease: must be at least 1s")
}
