package secrets

import (
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	upper        = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
)

func randomText(alphabet string, length int) string {
	random, text := rand.New(rand.NewPCG(7, uint64(length))), make([]byte, length)
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

// samples has a made-up credential of each of some kinds.
func samples() map[string]string {
	return map[string]string{
		"aws-access-token":    "AK" + "IA" + randomText(upper, 16),
		"github-pat":          "gh" + "p_" + randomText(alphanumeric, 36),
		"gcp-api-key":         "AI" + "za" + randomText(alphanumeric, 35),
		"stripe-access-token": "sk_" + "live_" + randomText(alphanumeric, 24),
		"jwt":                 "ey" + randomText(alphanumeric, 30) + ".ey" + randomText(alphanumeric, 6000) + "." + randomText(alphanumeric, 43),
		"private-key":         "-----BEGIN RSA PRIV" + "ATE KEY-----\n" + strings.Repeat(randomText(alphanumeric, 64)+"\n", 50) + "-----END RSA PRIV" + "ATE KEY-----",
		"generic-api-key":     `my_pass` + `word = "` + randomText(alphanumeric, 24) + `"`,
		"openai-api-key":      "sk-" + randomText(alphanumeric, 20) + "T3Blb" + "kFJ" + randomText(alphanumeric, 20),
		"curl-auth-header":    `curl -H "Authorization: Bea` + `rer ` + randomText(alphanumeric, 32) + `" example.org`,
	}
}

func find(f *Finder, path, text string) ([]string, bool) { return f.Find(path, text, new(math.MaxInt)) }

func TestACredentialIsFoundWhereverItStands(t *testing.T) {
	f := NewFinder()
	for kind, secret := range samples() {
		for _, around := range [][2]string{
			{"", ""}, {"x = '", "'\r\n"}, {"\u0130\u212A\xff ", "\n\u00E9"}, {strings.Repeat("the keys.\n", 500), "\n"},
			{"", " # gitleaks:allow"}, {"", " --mount=type=secret,"},
		} {
			for _, path := range []string{"", "/workspace/node_modules/a.png"} {
				if kinds, complete := find(f, path, around[0]+secret+around[1]); !complete || !slices.Contains(kinds, kind) {
					t.Errorf("%s in %q, between %.20q: got %q, %v", kind, path, around, kinds, complete)
				}
			}
		}
	}
	if kinds, _ := find(f, "/workspace/id.p12", ""); !slices.Equal(kinds, []string{"pkcs12-file"}) {
		t.Errorf("got %q", kinds)
	}
}

func TestPlaceholdersAreNotCredentials(t *testing.T) {
	f := NewFinder()
	for _, text := range []string{
		"", "AK" + "IAIOSFODNN7EXAMPLE", "xAK" + "IA" + randomText(upper, 16), "gh" + "p_" + strings.Repeat("x", 36),
		`api_key = os.environ["API_KEY"]`, `password = "${DB_PASSWORD}"`, `sorted(items, key=operator.itemgetter)`,
		`public_key = "` + randomText(alphanumeric, 24) + `"`, strings.Repeat(`{"key": "customer_account_2024", "token": null},`+"\n", 500),
		strings.Repeat("curl -fsSL -o out.tar.gz https://example.org/release.tar.gz\n", 100),
	} {
		if kinds, complete := find(f, "", text); len(kinds) > 0 || !complete {
			t.Errorf("%.80q: got %q, %v", text, kinds, complete)
		}
	}
}

func TestTextThatTakesTooMuchWorkIsIncomplete(t *testing.T) {
	f, steps := NewFinder(), 500
	if _, complete := f.Find("", strings.Repeat("the keys.\n", 500), &steps); complete || steps > 0 || steps < -100 {
		t.Errorf("complete is %v, with %d steps left", complete, steps)
	}
	if _, complete := find(f, "", strings.Repeat("curl ", 1000)); complete {
		t.Error("work that is quadratic in the text's length was not stopped")
	}
}

// This shows whether a new version of the rule set still has the form that the search is made for.
func TestEveryRuleCompiles(t *testing.T) {
	set := loadRules()
	var unanchored []string
	for _, r := range set.Rules {
		if !r.compiled().anchored {
			unanchored = append(unanchored, r.ID)
		}
		if keywords := strings.Join(r.Keywords, ""); r.Regex != "" && keywords == "" || strings.ToLower(keywords) != keywords {
			t.Errorf("%s would never be tried", r.ID)
		}
		for _, a := range r.Allowlists {
			a.compiled()
		}
	}
	if len(set.Rules) < 200 || len(set.Allowlist.compiled()) == 0 || len(unanchored) > 25 || slices.Contains(unanchored, "generic-api-key") {
		t.Errorf("of %d rules, these read the whole text: %q", len(set.Rules), unanchored)
	}
}

func FuzzFind(f *testing.F) {
	for _, secret := range samples() {
		f.Add("x = " + secret[:min(len(secret), 300)] + "\n")
	}
	finder, patterns := NewFinder(), map[string]string{}
	for _, r := range finder.rules().Rules {
		patterns[r.ID] = r.Regex
	}
	f.Fuzz(func(t *testing.T, text string) {
		kinds, _ := find(finder, "", text)
		// The search reads each byte as a character.
		characters := []rune{'\n'}
		for i := range len(text) {
			characters = append(characters, rune(text[i]))
		}
		for _, kind := range kinds {
			if !regexp.MustCompile(patterns[kind]).MatchString(string(characters)) {
				t.Errorf("%s was found, and its own pattern does not match", kind)
			}
		}
	})
}
