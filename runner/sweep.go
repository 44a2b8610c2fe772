package runner

import (
	"errors"
	"time"
)

// FormatDeadline returns a deadline in the form that a back end stores with a container.
func FormatDeadline(deadline time.Time) string { return deadline.UTC().Format(time.RFC3339Nano) }

// PastDeadline reports whether a deadline from [FormatDeadline] is before now. A malformed one counts as past.
func PastDeadline(stored string, now time.Time) bool {
	deadline, err := time.Parse(time.RFC3339Nano, stored)
	return err != nil || deadline.Before(now)
}

// RemoveEach calls remove for every item, even after a failure, and returns the names of those that were removed.
// remove returns an empty name for an item that it keeps.
func RemoveEach[T any](items []T, remove func(T) (name string, err error)) (removed []string, err error) {
	for _, item := range items {
		name, failure := remove(item)
		if err = errors.Join(err, failure); failure == nil && name != "" {
			removed = append(removed, name)
		}
	}
	return removed, err
}
