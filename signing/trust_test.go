package signing

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

func TestPatternsMatchOnPathBoundaries(t *testing.T) {
	for _, test := range []struct{ pattern, matching, others string }{
		{"r.example/team/*", "r.example/team/app R.Example/team/app", "r.example/team r.example/team-b/app r.example/team/a/b r.example.test/team/app r.example:444/team/app xr.example/team/app"},
		{"r.example/team/**", "r.example/team/app r.example/team/a/b", "r.example/team r.example/teams/app"},
		{"r.example/team/app", "r.example/team/app:v1", "r.example/team/app2 r.example/team/app/x r.example/team/ap"},
		{"R.example:5000/*/app", "r.example:5000/a/app", "r.example/a/app r.example:50000/a/app r.example:5000/a/b/app"},
		{"docker.io/python", "python library/python docker.io/library/python", "python2 user/python"},
		{"docker.io/**", "python user/app", "r.example/python"},
		{"[::1]:5000/app", "[::1]:5000/app", "localhost:5000/app"},
	} {
		p := must(parsePattern(test.pattern))
		for names, want := range map[string]bool{test.matching: true, test.others: false} {
			for name := range strings.FieldsSeq(names) {
				if got := p.matches(must(parseReference(name)).repository()); got != want {
					t.Errorf("%s matches %s: %v", test.pattern, name, got)
				}
			}
		}
	}
}

func TestAPatternNeverMatchesALongerPart(t *testing.T) {
	part := rapid.StringMatching(`[a-z0-9]{1,4}`)
	rapid.Check(t, func(t *rapid.T) {
		team, more, app := part.Draw(t, "team"), part.Draw(t, "more"), part.Draw(t, "app")
		p := must(parsePattern("r.example/" + team + rapid.SampledFrom([]string{"/*", "/**", "/" + app}).Draw(t, "end")))
		if !p.matches("r.example/"+team+"/"+app) || p.matches("r.example/"+team+more+"/"+app) || p.matches("r.example"+more+"/"+team+"/"+app) {
			t.Errorf("%v does not keep to the boundaries", p)
		}
	})
}

func TestBadTrustFilesAreRefusedWithTheCause(t *testing.T) {
	const scope = "repositories: [r.example/a]\n"
	const keyless = scope + "trusted_root: keys/root.json\n"
	sigstore := signingtest.NewSigstore()
	s := newSite(t, signingtest.Options{})
	s.write("keys/root.json", string(sigstore.TrustedRoot(signingtest.Services{Log: true})))
	s.write("keys/bare.json", string(sigstore.TrustedRoot(signingtest.Services{})))
	s.write("keys/two.pub", string(s.key.PublicKey())+string(signingtest.NewKey().PublicKey()))
	for text, words := range map[string]string{
		scope + "key: [keys/team.pub]":                                 `line 2: unknown setting "key"`,
		scope + "keys: []\nkeys: []":                                   "already defined",
		scope + "---\nrevoke: []":                                      `unknown setting "revoke"`,
		"keys: [keys/team.pub]":                                        "add repositories, or local: true",
		"```yaml\nlocal: true\n```":                                    "Markdown fence",
		scope + "threshold: 1.5":                                       "whole number",
		"revoked:\u00a0sha256:" + strings.Repeat("0", 64):              "has a no-break space",
		"version: 2":                                                   "version 2",
		"repositories: ['*']":                                          "exact host name",
		"repositories: ['*.example/a']":                                "exact host name",
		"repositories: [team/app]":                                     "exact host name",
		"repositories: ['https://r.example/a']":                        "exact host name",
		"repositories: ['r.example/team*']":                            "one whole part",
		"repositories: ['r.example/**/a']":                             "one whole part",
		"repositories: ['r.example/a:v1']":                             "no tag or digest",
		"repositories: [r.example/Team]":                               "lower case",
		"repositories: [r.example/team/]":                              "no empty part",
		scope + "keys: [keys/gone.pub]":                                "restore the file",
		scope + "keys: [keys]":                                         "not a regular file",
		scope + "keys: [keys/root.json]":                               "PUBLIC KEY",
		scope + "keys: [keys/two.pub]":                                 "more than one key",
		scope + "threshold: 0":                                         "at least 1",
		"local: true\nthreshold: 2":                                    "has one signer",
		"revoked: [sha256:abc]":                                        "all 64 digits",
		scope + "ca: keys/team.pub":                                    "no PEM certificate",
		scope + "other_hosts: ['*']":                                   "is not HOST",
		scope + "other_hosts: ['*.com']":                               "is not HOST",
		scope + "identities: [{issuer: i, subject: s}]":                "need trusted_root",
		keyless + "identities: [{subject: s}]":                         "needs an issuer",
		keyless + "identities: [{issuer: i}]":                          "either subject or subject_regexp",
		keyless + "identities: [{issuer: i, subject_regexp: 'a)|(b'}]": "subject_regexp: error parsing",
		scope + "trusted_root: keys/team.pub\nidentities: [{}]":        "is not a Sigstore",
		scope + "trusted_root: keys/bare.json\nidentities: [{}]":       "transparency log or a timestamp",
		"#" + strings.Repeat("x", maxTrustFileBytes):                   "larger than",
	} {
		s.write("trust/bad.yaml", text)
		_, err := NewVerifier(s.options)
		wantError(t, err, "trust/bad.yaml")
		wantError(t, err, words)
	}
	noError(t, os.Remove(s.path("trust/bad.yaml")))
	s.write("trust/more/revoked.yaml", "")
	_, err := NewVerifier(s.options)
	wantError(t, err, "folders are not read")
	_, err = NewVerifier(Options{StateDir: t.TempDir()})
	wantError(t, err, "sallyport init")
}

func TestTrustFilesAsPeopleSaveThem(t *testing.T) {
	for name, save := range map[string]func(string) string{
		"bom.yaml":   func(s string) string { return "\ufeff" + s },
		"crlf.yml":   func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"BLANK.YAML": func(s string) string { return "\n\n" + s + "\n\n" },
		"utf-16.yaml": func(s string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, signingtest.Options{})
			s.write("trust/team.yaml", "{} # nothing yet\n")
			s.write("trust/.team.yaml.swp", "\x00")
			s.write("trust/team.yaml~", "[")
			s.write("keys/team.pub", save(string(s.key.PublicKey())))
			s.write("trust/"+name, save(fmt.Sprintf("---\nrepositories: %s/team/*\nkeys: keys/team.pub\nthreshold: '1'\n---\n", s.registry.Host)))
			s.pushSigned()
			s.passes(s.app())
		})
	}
}

func TestTrustChangesActOnTheNextRequest(t *testing.T) {
	stranger := string(signingtest.NewKey().PublicKey())
	for name, test := range map[string]struct {
		change func(*site, *Image)
		kind   Kind
	}{
		"last key unlisted": {func(s *site, _ *Image) { s.trust("keys: []") }, NotTrusted},
		"file removed":      {func(s *site, _ *Image) { noError(s.t, os.Remove(s.path("trust/team.yaml"))) }, NotTrusted},
		"key replaced, with the same size and time": {func(s *site, _ *Image) {
			was := must(os.Stat(s.path("keys/team.pub"))).ModTime()
			s.write("keys/team.pub", stranger)
			noError(s.t, os.Chtimes(s.path("keys/team.pub"), was, was))
		}, NotSigned},
		"manifest revoked":          {func(s *site, i *Image) { s.write("trust/x.yaml", "revoked: ['"+strings.ToUpper(i.Manifest)+"']") }, Revoked},
		"configuration revoked":     {func(s *site, i *Image) { s.write("trust/x.yaml", "revoked: "+i.Repository+"@"+i.Config) }, Revoked},
		"key file deleted":          {func(s *site, _ *Image) { noError(s.t, os.Remove(s.path("keys/team.pub"))) }, BrokenTrust},
		"key unlisted, with a typo": {func(s *site, _ *Image) { s.trust("keys: [") }, BrokenTrust},
		"revoked, with a typo":      {func(s *site, i *Image) { s.write("trust/x.yaml", "revoke: "+i.Manifest) }, BrokenTrust},
		"folder removed":            {func(s *site, _ *Image) { noError(s.t, os.RemoveAll(s.path("trust"))) }, BrokenTrust},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, signingtest.Options{})
			s.pushSigned()
			image, before := s.passes(s.app()), s.verifier.Digest()

			test.change(s, image)
			for _, want := range []bool{true, false} {
				if changed, err := s.verifier.Reload(); changed != want || (err != nil) != (test.kind == BrokenTrust) {
					t.Errorf("Reload() = %v, %v", changed, err)
				}
			}
			if digest := s.verifier.Digest(); digest == before || digest != digestOf(s.verifier.Summary()).String() {
				t.Errorf("the digest is %s, and was %s", digest, before)
			}
			for _, ref := range []string{s.app(), image.Pinned(), image.Config} {
				s.refuses(ref, test.kind, "")
			}

			noError(t, os.RemoveAll(s.path("trust")))
			s.write("keys/team.pub", string(s.key.PublicKey()))
			s.trust("# fixed", "keys: [keys/team.pub]")
			if s.passes(s.app()); s.verifier.Digest() != before {
				t.Error("the same trust has another digest")
			}
		})
	}
}

func TestAKeyRemovedDuringVerificationDoesNotCount(t *testing.T) {
	s := newSite(t, signingtest.Options{})
	s.pushSigned()
	v := s.open()
	remove := sync.OnceFunc(func() {
		s.trust("keys: []")
		_, _ = v.Reload()
	})
	s.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		remove()
		next.ServeHTTP(w, r)
	})
	s.refuses(s.app(), NotTrusted, "not covered")
}

func TestRotatingAKey(t *testing.T) {
	s := newSite(t, signingtest.Options{})
	next := signingtest.NewKey()
	s.write("keys/next.pub", string(next.PublicKey()))
	s.trust("keys: [keys/team.pub, keys/next.pub]")
	older, newer := s.pushSigned(), s.push()
	s.attach(newer, next.Signature(newer))
	s.passes(s.app() + "@" + older)
	s.passes(s.app())

	s.trust("keys: [keys/next.pub]")
	s.refuses(s.app()+"@"+older, NotSigned, older)
	s.passes(s.app())
}

func FuzzTrustFile(f *testing.F) {
	key := signingtest.NewKey().PublicKey()
	f.Add("repositories: [r.example/team/*]\nkeys: [a]\nthreshold: 1\nother_hosts: ['*.r.example']")
	f.Add("local: true\nkeys: a\n---\nrevoked: [x@sha256:0]")
	f.Fuzz(func(t *testing.T, text string) {
		rules, _ := parseTrustFile("f", []byte(text), func(string) ([]byte, error) { return key, nil })
		for _, r := range rules {
			if r.Threshold < 1 || len(r.Authorities) > 1 {
				t.Errorf("accepted %+v", r)
			}
			for _, p := range r.patterns {
				if strings.Contains(p[0], "*") || p.matches(p[0]+"x/a") {
					t.Errorf("%v matches another registry", p)
				}
			}
		}
	})
}

func FuzzReference(f *testing.F) {
	for _, seed := range []string{"python", "R.example:5000/a/b:v1", "[::1]/a@sha256:" + strings.Repeat("0", 64), "a.example/../b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := parseReference(text)
		if err != nil {
			wantRefusal(t, err, BadReference, "name is not valid")
		} else if again, err := parseReference(ref.String()); len(text) < 200 && (err != nil || again != ref) {
			t.Errorf("%q reads as %v, and then as %v, %v", text, ref, again, err)
		}
	})
}
