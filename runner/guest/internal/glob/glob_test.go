package glob

import (
	"path"
	"strings"
	"testing"
)

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, file string
		want          bool
	}{
		{"*.png", "a.png", true}, {"*.png", "out/a.png", false}, {"*", ".hidden", true}, {"./out//a", "out/a", true},
		{"**/a", "a", true}, {"**/a", "x/y/a", true}, {"x/**/**/a", "x/a", true}, {"x/**", "x/y/z", true}, {"x/**", "x", false},
		{"a?[0-9]", "ab1", true}, {"a[1].txt", "a[1].txt", true}, {"a[", "a[", true}, {"", "a", false}, {"/", "a", false},
		{strings.Repeat("**/a/", 50) + "b", strings.Repeat("a/", 500) + "c", false},
	} {
		if got := New([]string{"other/**", c.pattern}).Match(c.file); got != c.want {
			t.Errorf("%q on %q is %v", c.pattern, c.file, got)
		}
	}
	if set := New([]string{"out/*.png"}); set.Enter("src").CanDescend() || !set.Enter("out").CanDescend() {
		t.Error("a walk would enter the wrong folders")
	}
}

func backtrack(parts, names []string) bool {
	switch {
	case len(parts) == 0 || len(names) == 0:
		return len(parts) == len(names)
	case parts[0] == "**":
		return len(parts) == 1 || backtrack(parts[1:], names) || backtrack(parts, names[1:])
	}
	matches, _ := path.Match(parts[0], names[0])
	return (matches || parts[0] == names[0]) && backtrack(parts[1:], names[1:])
}

func FuzzMatch(f *testing.F) {
	f.Add("a/**/*.c", "a/b/c/d.c")
	f.Add("**/a/**", "a/a")
	f.Fuzz(func(t *testing.T, pattern, file string) {
		got := New([]string{pattern}).Match(file)
		if pattern != path.Clean(pattern) || path.IsAbs(pattern) || len(pattern) > 24 || len(file) > 24 {
			return
		}
		if want := backtrack(strings.Split(pattern, "/"), strings.Split(file, "/")); got != want {
			t.Errorf("%q on %q is %v", pattern, file, got)
		}
	})
}
