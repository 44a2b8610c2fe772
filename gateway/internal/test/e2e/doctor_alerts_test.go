package e2e

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestAlertRulesUseOnlyMetricsThatExist(t *testing.T) {
	g := gatewaytest.Start(t, gatewaytest.Options{})
	_, err := g.Agent.Run(t.Context(), client.Request{Command: []string{"sleep", "60"}, Limits: client.Limits{Timeout: "100ms"}})
	gatewaytest.Must(t, err)
	scraped := g.Do(g.Client("prometheus", "auditor").Token, http.MethodGet, "/metrics", "").Body

	rules, err := os.ReadFile("../../../../docs/deploy/alerts.yml")
	gatewaytest.Must(t, err)
	series := regexp.MustCompile(`sallyport_\w+`).FindAllString(string(rules), -1)
	if len(series) == 0 {
		t.Fatal("the rules name no metric")
	}
	// The rules also rely on these labels.
	series = append(series, `sallyport_outcomes_total{action="run",status="timeout"}`, `sallyport_reload_broken{source="policy"}`)
	for _, name := range series {
		if !strings.Contains(scraped, "\n"+name+" ") && !strings.Contains(scraped, "\n"+name+"{") {
			t.Errorf("the gateway has no %s", name)
		}
	}
}
