package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestDatabasePasswordIsNeverShown(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://app:hunter2@db:5432/log?sslmode=verify-full": "postgres://db:5432/log",
		"postgresql://db/log?user=app&password=hunter2\n":        "postgresql://db/log",
		"postgres://app:a%2Fhunter2@db/log":                      "postgres://db/log",
		"postgres://app:12/hunter2@db/log":                       "this is not a URL",
		"postgres://app:12?hunter2@db/log":                       "this is not a URL",
		"postgres://app:12#hunter2@db/log":                       "this is not a URL",
		"postgres://app:a@hunter2@db/log":                        "this is not a URL",
		"postgres://app:%hunter2@db/log":                         "this is not a URL",
		"host=db password=hunter2":                               "write it as postgres://",
		"mysql://app:hunter2@db/log":                             "write it as postgres://",
	} {
		for file, variable := range map[string]string{fmt.Sprintf("database: {url: %q}", url): "", "database: {url: postgres://other}": url} {
			t.Setenv(databaseVariable, variable)
			config, err := parse([]byte(file))
			shown := fmt.Sprint(err)
			if err == nil {
				shown = fmt.Sprint(config.Recordable())
			}
			if !strings.Contains(shown, want) || strings.Contains(shown, "hunter2") {
				t.Errorf("%q: got %s, want %q", url, shown, want)
			}
		}
	}
}

func TestReplicaSettings(t *testing.T) {
	for file, want := range map[string]string{
		"replica: {address: '[10.0.0.1]:8422'}": "<nil>",
		"replica: {address: '0.0.0.0:8422'}":    "at which other replicas can reach this one",
		"replica: {address: ':8422'}":           "at which other replicas can reach this one",
		"replica: {address: 'http://a:1'}":      "replica.address",
		"replica: {listen: a}":                  "replica.listen",
		"replica: {lease: 10ms}":                "at least 1s",
	} {
		if _, err := parse([]byte(file)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
	page, err := os.ReadFile("../../../docs/replicas.md")
	if err != nil {
		t.Fatal(err)
	}
	if documented, err := parse(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1]); err != nil || documented.Replica != Default().Replica {
		t.Errorf("the manual's defaults are %+v: %v", documented.Replica, err)
	}
	t.Setenv(addressVariable, "pod:8422\n")
	if config, err := parse([]byte("replica: {address: 'other:1'}")); err != nil || config.Replica.Address != "pod:8422" {
		t.Errorf("got %+v, %v", config.Replica, err)
	}
}
