// Package bench measures the gateway beside what it replaces, in one run and with full
// policy, signature check and synced log. "make bench" runs it. It has no code but benchmarks.
package bench
