package config

import (
	"maps"
	"net/textproto"
	"path/filepath"
	"slices"
)

// Live is the settings that change without a restart, as of one moment. It is never modified.
type Live struct {
	// Dir is the state folder.
	Dir string
	// Secrets have an absolute File, Hosts spelled as in a request's egress, and Headers as keys of an http.Header.
	Secrets map[string]Secret
	Egress  Egress
	Caches  map[string]Cache
}

// Live returns the reloadable part of a valid configuration of the state folder dir.
func (c *Config) Live(dir string) *Live {
	live := &Live{Dir: dir, Secrets: make(map[string]Secret, len(c.Secrets)), Egress: c.Egress, Caches: c.Caches}
	for name, secret := range c.Secrets {
		headers := slices.Clone(secret.Headers)
		if len(headers) == 0 {
			headers = []string{"Authorization"}
		}
		for i, header := range headers {
			headers[i] = textproto.CanonicalMIMEHeaderKey(header)
		}
		secret.File, secret.Hosts, secret.Headers = live.Path(secret.File), canonicalHosts(secret.Hosts), headers
		live.Secrets[name] = secret
	}
	return live
}

// Path resolves a name that is relative to the state folder.
func (l *Live) Path(name string) string { return ResolvePath(l.Dir, name) }

// ResolvePath resolves a setting that names a file, relative to dir. An empty name stays empty.
func ResolvePath(dir, name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// SecretsFor returns the sorted names of the secrets that are for a host:port pair.
func (l *Live) SecretsFor(destination string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.Secrets)), func(name string) bool { return !slices.Contains(l.Secrets[name].Hosts, destination) })
}

// SecretFiles returns the files that hold credentials, which no container may mount.
func (l *Live) SecretFiles() (files []string) {
	for _, secret := range l.Secrets {
		files = append(files, secret.File)
	}
	if l.Egress.ProxyCredentials != "" {
		files = append(files, l.Path(l.Egress.ProxyCredentials))
	}
	return files
}
