// Package clustertest deploys the gateway as docs/kubernetes.md says, on the cluster that
// "make test-cluster" starts, and uses it from outside. It holds only tests.
package clustertest
