//go:build !postgres

package storetest

// Postgres says which database the tests run on.
const Postgres = false
