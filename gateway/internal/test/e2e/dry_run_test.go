package e2e

import (
	"strings"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestDryRunsAreMarkedForEveryReader(t *testing.T) {
	t.Parallel()
	g, request := gt.Start(t, gt.Options{}), patient(python("1"))
	request.Env = map[string]string{"A": "b"}
	run := auditMust(g.Agent.Run(t.Context(), request)).Decision.ID
	allowed, denied := auditMust(g.Agent.Check(t.Context(), python("1"))).ID, auditDenial(t, g.Agent).ID
	g.Outcome(run)
	sh, console := newAuditShell(t, g), signIn(t, g, g.Client("auditor", "auditor").Token)
	for _, reader := range []struct{ text, separator, dry, partial string }{
		{sh.want("sallyport audit list --kind decision", 0), "\n", "(dry run)", "(partial: env)"},
		{sh.want("for id in "+run+" "+allowed+" "+denied+"; do sallyport audit show $id; echo ====; done", 0), "====", "(dry run)", "(partial: env)"},
		{sh.want("sallyport audit export --kind decision --format opa", 0), "\n", `"dry_run":true`, `"partial":["env"]`},
		{sh.want("sallyport audit export --kind decision --format ocsf", 0), "\n", `"dry_run":true`, `"partial":["env"]`},
		{sh.want("sallyport audit export --kind decision --format csv", 0), "\n", `"true",""`, `"false","env"`},
		{console.page("/console/records"), "<tr>", ">dry run<", "partial: env"},
		{console.page("/console/records/"+run) + console.page("/console/records/"+allowed) + console.page("/console/records/"+denied), "</html>", ">dry run<", "the values of variables"},
	} {
		found := 0
		for part := range strings.SplitSeq(reader.text, reader.separator) {
			for _, id := range []string{run, allowed, denied} {
				if !strings.Contains(part, id) {
					continue
				}
				if found++; strings.Contains(part, reader.dry) == (id == run) || strings.Contains(part, reader.partial) != (id == run) {
					t.Errorf("want %s on the dry runs and %s on the real one, got %.600s", reader.dry, reader.partial, part)
				}
			}
		}
		if found != 3 {
			t.Errorf("%d decisions are in %s", found, reader.text)
		}
	}
	overview := console.page("/console")
	for _, want := range []string{`<b>1</b><span class="key allow">`, `<b>0</b><span class="key deny">`, "<b>2</b><span>dry runs"} {
		if !strings.Contains(overview, want) {
			t.Errorf("the overview lacks %s", want)
		}
	}
}
