package textfile

import (
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for saved, want := range map[string]string{
		"":                              "",
		"é\n":                           "é\n",
		"\ufeffé\r\n":                   "é\r\n",
		"\xff\xfe\xe9\x00\r\x00\n\x00":  "é\r\n",
		"\xfe\xff\x00\xe9\x00\n":        "é\n",
		"\xff\xfe\xe9\x00\n":            "é\ufffd",
		"no BOM, not UTF-8: \xff\x00\r": "no BOM, not UTF-8: \xff\x00\r",
	} {
		if got := string(Decode([]byte(saved))); got != want {
			t.Errorf("%q became %q, want %q", saved, got, want)
		}
	}
}

func TestAnEndlessFileIsRefused(t *testing.T) {
	if _, err := Read("/dev/zero"); err == nil || !strings.Contains(err.Error(), "larger than 1 MiB") {
		t.Error(err)
	}
}
