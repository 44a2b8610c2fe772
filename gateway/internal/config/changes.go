package config

import (
	"reflect"
	"slices"
)

// Reloaded returns c with the settings that need no restart taken from next.
func (c Config) Reloaded(next Config) Config {
	c.Secrets, c.Egress, c.Caches, c.Policy.Shadow = next.Secrets, next.Egress, next.Caches, next.Policy.Shadow
	return c
}

// Differences returns the sorted keys of the sections that differ in other.
func (c Config) Differences(other Config) (keys []string) {
	ours, theirs := reflect.ValueOf(c), reflect.ValueOf(other)
	for i := range ours.NumField() {
		if !reflect.DeepEqual(ours.Field(i).Interface(), theirs.Field(i).Interface()) {
			keys = append(keys, ours.Type().Field(i).Tag.Get("yaml"))
		}
	}
	slices.Sort(keys)
	return keys
}
