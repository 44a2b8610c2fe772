package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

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
