// Package packagetest installs Sallyport as users do, outside the checkout, and
// runs what was installed. "make test-package" runs it.
package packagetest
