package console

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/policies"
)

// period is a span that the overview can show, as a number of bars.
type period struct {
	Name, Label string
	bar         time.Duration
	bars        int
	tick        string
}

func periods() []period {
	return []period{
		{"1h", "Last hour", time.Minute, 60, "15:04"},
		{"24h", "24 hours", 30 * time.Minute, 48, "Jan 2 15:04"},
		{"7d", "7 days", 3 * time.Hour, 56, "Jan 2 15:04"},
		{"30d", "30 days", 24 * time.Hour, 30, "Jan 2"},
	}
}

// topRows is how many rules and principals the overview names, unless it is asked for all.
const topRows = 8

type overviewData struct {
	audit.Overview
	Period  period
	Periods []period
	Chart   chart
	State   audit.State
	// AllRules and AllPrincipals are the lengths of the lists that were cut to topRows, and otherwise 0.
	AllRules, AllPrincipals int
	Titles                  map[string]policies.Rule
	// Fault says why the latest record does not match the log's signed checkpoint.
	Fault string
}

// chart is in percentages, so that it fits any width with no script.
type chart struct {
	Top   int64
	Bars  []bar
	Ticks []string
}

type bar struct {
	X, Width, AllowY, AllowHeight, DenyY, DenyHeight float64
	Label, URL                                       string
}

func (c *console) overview(v pageRequest) (page, error) {
	data := overviewData{Periods: periods()}
	data.Period = data.Periods[1]
	if i := slices.IndexFunc(data.Periods, func(p period) bool { return p.Name == v.QueryParam("period") }); i >= 0 {
		data.Period = data.Periods[i]
	}
	ctx, p := v.Request().Context(), data.Period
	until := c.Now().UTC().Truncate(p.bar).Add(p.bar)
	var err error
	if data.Overview, err = v.view.Overview(ctx, until.Add(-p.bar*time.Duration(p.bars)), until, p.bars); err != nil {
		return page{}, err
	}
	if v.QueryParam("all") == "" {
		data.Rules, data.AllRules = top(data.Rules)
		data.Principals, data.AllPrincipals = top(data.Principals)
	}
	data.Chart = plot(data.Buckets, p)
	if data.State, err = v.view.State(ctx); err == nil {
		data.Titles, err = c.activeRules(v)
	}
	if err == nil {
		err = checkLatest(v)
	}
	if errors.Is(err, audit.ErrInvalid) {
		data.Fault, err = err.Error(), nil
	}
	return page{Template: "overview", Title: "Overview", Section: "overview", Data: data}, err
}

func top(all []audit.Count) (shown []audit.Count, cutFrom int) {
	if len(all) <= topRows {
		return all, 0
	}
	return all[:topRows], len(all)
}

// checkLatest proves the newest decision. That is no check of the whole log, which takes "audit verify".
func checkLatest(v pageRequest) error {
	latest, err := v.view.List(v.Request().Context(), audit.Filter{Kind: audit.KindDecision, Limit: 1})
	if err == nil && len(latest.Records) > 0 {
		_, err = v.view.Prove(v.Request().Context(), latest.Records[0].Leaf.ID)
	}
	return err
}

func plot(buckets []audit.Bucket, p period) chart {
	var most int64
	for _, bucket := range buckets {
		most = max(most, bucket.Allows+bucket.Denials)
	}
	c := chart{Top: roundUp(most)}
	// One denial among thousands of allows must still be seen.
	height := func(n int64) float64 {
		if n == 0 {
			return 0
		}
		return max(1, 100*float64(n)/float64(c.Top))
	}
	slot := 100 / float64(len(buckets))
	for i, bucket := range buckets {
		if i%(len(buckets)/2) == 0 {
			c.Ticks = append(c.Ticks, bucket.Start.UTC().Format(p.tick))
		}
		if bucket.Allows+bucket.Denials == 0 {
			continue
		}
		allow, deny := height(bucket.Allows), height(bucket.Denials)
		c.Bars = append(c.Bars, bar{
			X: slot * (float64(i) + 0.1), Width: slot * 0.8,
			DenyY: 100 - deny, DenyHeight: deny, AllowY: 100 - deny - allow, AllowHeight: allow,
			Label: fmt.Sprintf("From %s: %d allowed, %d denied", bucket.Start.UTC().Format("Jan 2 15:04"), bucket.Allows, bucket.Denials),
			URL:   recordsURL("since", bucket.Start.UTC().Format(time.RFC3339), "until", bucket.Start.Add(p.bar).UTC().Format(time.RFC3339)),
		})
	}
	return c
}

// roundUp returns the least number with one significant digit that is n or more.
func roundUp(n int64) int64 {
	unit := int64(math.Pow10(int(math.Log10(float64(max(n, 1))))))
	return max(1, (n+unit-1)/unit*unit)
}
