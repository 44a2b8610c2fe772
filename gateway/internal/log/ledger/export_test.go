package ledger

import "context"

// Scrub moves the write-ahead log into the main file.
func Scrub(ctx context.Context, l *Ledger) error { return l.Scrub(ctx) }
