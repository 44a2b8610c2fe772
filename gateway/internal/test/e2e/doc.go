// Package e2e tests the gateway as its users meet it: over HTTP and from the
// command line, on a real engine. It has no code but tests.
package e2e
