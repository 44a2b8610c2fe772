package config

import (
	"errors"
	"net/url"
	"strings"
)

// databaseVariable overrides database.url, so that the password need not be in the file.
const databaseVariable = "SALLYPORT_DATABASE_URL"

// Database names the PostgreSQL database, if any, that holds the log in place of the state folder.
type Database struct {
	URL string `yaml:"url"`
}

// validate never quotes the URL.
func (d Database) validate() error {
	const name = "database.url or " + databaseVariable
	if d.URL == "" {
		return nil
	}
	rest, ok := strings.CutPrefix(strings.Replace(d.URL, "postgresql://", "postgres://", 1), "postgres://")
	if !ok {
		return errors.New(name + ": write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	// A bare / or ? in a password would make part of it parse as the host, which error messages show.
	_, err := url.Parse(d.URL)
	if end := strings.IndexAny(rest, "/?#"); err != nil || strings.Count(rest, "@") > 1 || end >= 0 && strings.Contains(rest[end:], "@") {
		return errors.New(name + ": this is not a URL; in a password or an option, write @ as %40, / as %2F, ? as %3F, # as %23 and % as %25")
	}
	return nil
}

// redacted keeps only the host and the database's name. A password can be in the options too.
func (d Database) redacted() Database {
	parsed, err := url.Parse(d.URL)
	if err != nil {
		return Database{}
	}
	return Database{URL: (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()}
}
