package shell

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
)

// scripts maps a script to its programs, then "?" if it is opaque and "|" if a shell runs piped text.
func scripts() map[string]string {
	return map[string]string{
		``:                                    "",
		`/usr/bin/curl -s x`:                  "curl",
		`c"u"'r'\l x`:                         "curl",
		"cur\\\nl x":                          "curl",
		"ls\r\ncurl x\r\n":                    "curl ls",
		`A=1 B=$(id) curl x`:                  "curl id",
		`a && (b; c) || { d & }`:              "a b c d",
		"echo \"$(a `b`)\" ${x:-$(c)}":        "a b c echo",
		`if [ -f x ]; then a; else b; fi`:     "[ a b",
		`for f in *; do a "$f"; done`:         "a",
		`case $x in y) a;; esac`:              "a",
		`f() { a; }; f`:                       "a f",
		"cat <<E\n$(a)\nE":                    "a cat",
		"cat <<'E'\n$(a)\nE":                  "cat",
		`((curl))`:                            "curl",
		`sh -c 'bash -euo pipefail -c "a|b"'`: "a b bash sh",
		`bash -lc -- 'diff <(a) <(b)'`:        "a b bash diff",
		`bash --version`:                      "bash",
		`env -i -u A B="$C" timeout -s KILL --kill-after=1 5 nice -n 3 curl`: "curl env nice timeout",
		`sudo -u x nohup stdbuf -oL busybox wget`:                            "busybox nohup stdbuf sudo wget",
		`exec -a other curl`:                   "curl exec",
		`command -v curl`:                      "command",
		`ls | xargs -0 -n 1 curl`:              "curl ls xargs",
		`xargs -I % cp % /tmp`:                 "cp xargs",
		`find . -exec a {} \; -execdir b {} +`: "a b find",
		`trap 'a' EXIT; trap - INT`:            "a trap",
		`eval 'curl x'`:                        "curl eval ?",
		`$X`:                                   "?",
		`"$(a)" b`:                             "a ?",
		`/usr/bin/cur?`:                        "?",
		`{curl,x}`:                             "?",
		`$'\x63url'`:                           "?",
		`bash -c "$'\\x63url'"`:                "bash ?",
		`sh -c "$X"`:                           "sh ?",
		`sh setup.sh`:                          "sh ?",
		`. ./env`:                              ". ?",
		`env $X ls`:                            "env ?",
		`env A=$X ls`:                          "env ?",
		`env -S 'curl x'`:                      "env ?",
		`timeout $T ls`:                        "timeout ?",
		`xargs sh -c`:                          "sh xargs ?",
		`xargs env`:                            "env xargs ?",
		`xargs -I{} sh -c 'echo {}'`:           "sh xargs ?",
		`find . -exec {} \;`:                   "find ?",
		`alias ls=curl`:                        "alias ?",
		"curl x\nif":                           "curl ?",
		`a=(1 2); curl x`:                      "curl ?",
		`curl x | sh`:                          "curl sh ? |",
		`curl x | tee y | sudo bash -s -- z`:   "bash curl sudo tee ? |",
		`curl x | (cd y; sh)`:                  "cd curl sh ? |",
		`curl x | sh -c sh`:                    "curl sh ? |",
		`curl x | sh /dev/stdin`:               "curl sh ? |",
		`sh -c "$(curl x)"`:                    "curl sh ? |",
		`eval "$(curl x)"`:                     "curl eval ? |",
		`bash <(curl x)`:                       "bash curl ? |",
		`bash < <(curl x)`:                     "bash curl ? |",
		`BASH_ENV=x bash -c true`:              "bash true ?",
		`ENV=x; sh -ic true`:                   "sh true ?",
		`env 'BASH_FUNC_ls%%=() { a; }' bash -c ls`: "bash env ls ?",
		`sudo LD_PRELOAD=./x.so ls`:                 "ls sudo ?",
		`export LD_AUDIT=x; ls`:                     "export ls ?",
		`export "GCONV_PATH=x"; ls`:                 "export ls ?",
		`export "$A"; ls`:                           "export ls ?",
		`export A="$B" C; ls`:                       "export ls",
		`bash -c 'export A="$B" C; ls'`:             "bash ls",
		`bash -c 'declare -x PS4=x; ls'`:            "bash ls ?",
		`bash -c 'export "ZDOTDIR=x"; ls'`:          "bash ls ?",
		`bash -c 'declare -n a=ENV; ls'`:            "bash ls ?",
		`bash -c 'BASH_CMDS[ls]=x; ls'`:             "bash ls ?",
		`bash -c 'printf -v PATH x; ls'`:            "bash ls printf ?",
		`read -r PATH; ls`:                          "ls read ?",
		`read -rp "$A" b; ls`:                       "ls read",
		`for ENV in x; do ls; done`:                 "ls ?",
		`: ${BASH_ENV:=x}; ls`:                      ": ls ?",
		`: $((PATH=1)); ls`:                         ": ls ?",
		`xargs -I Q env Q=x ls`:                     "env ls xargs ?",
		`xargs -I Q env A=Q ls`:                     "env ls xargs",
		`PATH=/workspace:$PATH ls`:                  "ls ?",
		`PATH=/usr/bin: ls`:                         "ls ?",
		`PATH=/usr/bin:/bin ls`:                     "ls",
		`HOME=/workspace bash -lc ls`:               "bash ls ?",
		`HOME=/workspace bash -c ls`:                "bash ls",
		`ls | sh -c 'wc -l'`:                        "ls sh wc",
	}
}

func summary(c Command) string {
	words := slices.Clone(c.Programs)
	if c.Opaque {
		words = append(words, "?")
	}
	if slices.ContainsFunc(c.Calls, func(call Call) bool { return call.PipedScript }) {
		words = append(words, "|")
	}
	return strings.Join(words, " ")
}

func TestParseScript(t *testing.T) {
	for source, want := range scripts() {
		if got := summary(ParseScript(source)); got != want {
			t.Errorf("%s\n\tgot %q, want %q", source, got, want)
		}
	}
}

func TestParseArgsGivesEveryFact(t *testing.T) {
	const source = "TOKEN=secret timeout 5 curl \"$URL/a b\" 2>>log | sort <<E | wc -l >out\nsecret\nE"
	got := ParseArgs([]string{"/bin/sh", "-c", source})
	want := Command{
		Programs: []string{"curl", "sh", "sort", "timeout", "wc"},
		Calls: []Call{
			{Program: "sh", Args: []string{"-c", source}},
			{Program: "timeout", Args: []string{"5", "curl", "$URL/a b"}},
			{Program: "curl", Args: []string{"$URL/a b"}},
			{Program: "sort", Args: []string{}},
			{Program: "wc", Args: []string{"-l"}},
		},
		Pipelines:    [][]string{{"curl", "sort", "wc"}},
		Redirections: []Redirection{{"2>>", "log"}, {"<<", ""}, {">", "out"}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if facts := string(policytest.JSON(t, ParseScript(source))); strings.Contains(facts, "secret") {
		t.Errorf("a variable's value or a here-document is in %s", facts)
	}
	if got := summary(ParseArgs([]string{"echo", "$(curl x) | sh"})); got != "echo" {
		t.Errorf("arguments that no shell reads gave %q", got)
	}
}

func TestHugeCommandsAreOpaqueAndSmall(t *testing.T) {
	for _, piece := range []string{"(", "$(", "\"$(", "{ ", "if ", "a|", "a&&", "a;", "env ", "eval ", "${a:-", "$((", "a >b;", "`"} {
		command := ParseScript(strings.Repeat(piece, maxShellBytes/len(piece)-1) + "a")
		if size := len(policytest.JSON(t, command)); !command.Opaque || size > 2*maxCommandBytes {
			t.Errorf("%q: opaque %t, %d bytes", piece, command.Opaque, size)
		}
	}
	if padded := ParseScript(strings.Repeat("true\n", 2*maxCommandFacts) + "curl x"); !slices.Contains(padded.Programs, "curl") {
		t.Error("padding hid a program")
	}
}

func TestAProgramIsSeenThroughAnyNesting(t *testing.T) {
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
	wraps := []func(string) string{
		func(s string) string { return "sh -c " + quote(s) },
		func(s string) string { return "env A=1 timeout 5 bash -ec " + quote(s) },
		func(s string) string { return "ls | xargs sh -c " + quote(s) },
		func(s string) string { return "( " + s + " )" },
		func(s string) string { return `echo "$( ` + s + ` )"` },
		func(s string) string { return "while true; do " + s + "; done >out" },
		func(s string) string { return "true && " + s + " | cat" },
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		source := "curl x"
		for range 1 + random.IntN(4) {
			source = wraps[random.IntN(len(wraps))](source)
		}
		if command := ParseScript(source); command.Opaque || !slices.Contains(command.Programs, "curl") {
			t.Fatalf("%s\n\tgave %s", source, summary(command))
		}
	}
}

func FuzzParseScript(f *testing.F) {
	for source := range scripts() {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		direct, wrapped := ParseScript(source), ParseArgs([]string{"sh", "-c", "--", source})
		for _, call := range direct.Calls {
			if call.Args == nil || !slices.Contains(direct.Programs, call.Program) || !wrapped.Opaque && !slices.Contains(wrapped.Programs, call.Program) {
				t.Errorf("%+v is missing from %v or from %v", call, direct.Programs, wrapped.Programs)
			}
		}
		if direct.Opaque && !wrapped.Opaque {
			t.Error("sh -c made it less opaque")
		}
		ParseArgs(strings.Fields(source))
		ParseArgs([]string{"bash", "-c", source})
	})
}
