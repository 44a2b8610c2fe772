package site

import (
	"testing"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
)

const mib = 1 << 20

const noCurl = `package sallyport.site.no_curl

deny contains {"rule": "site.no_curl", "message": "curl is not allowed"} if "curl" in input.command.programs
`

func load(t testing.TB, files ...string) *policies.Revision {
	t.Helper()
	revision, err := Load(policytest.Folder(t, files...))
	if err != nil {
		t.Fatal(err)
	}
	return revision
}
