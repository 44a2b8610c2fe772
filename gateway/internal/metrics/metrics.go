// Package metrics holds what the gateway shows to Prometheus. No label takes a
// value that a caller chose, so a caller cannot make the set of series grow.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const prefix = "sallyport_"

// The stages of a request, for [Metrics.Stage].
const (
	StageVerify  = "verify"
	StagePolicy  = "policy"
	StageQueue   = "queue"
	StageRecord  = "record"
	StageStart   = "start"
	StageRun     = "run"
	StageOutcome = "outcome"
)

// Metrics is one gateway's set of instruments.
type Metrics struct {
	registry *prometheus.Registry
	stages   *prometheus.HistogramVec

	Decisions           *prometheus.CounterVec
	Violations          *prometheus.CounterVec
	Refusals            *prometheus.CounterVec
	Outcomes            *prometheus.CounterVec
	Starts              *prometheus.CounterVec
	Reloads             *prometheus.CounterVec
	ReloadBroken        *prometheus.GaugeVec
	ShadowDisagreements *prometheus.CounterVec
	ShadowSkipped       prometheus.Counter
	LogFailures         prometheus.Counter
	Orphans             prometheus.Counter
	MemoryUse           prometheus.Histogram
	CPUUse              prometheus.Histogram
}

// New makes the instruments, in a registry of their own.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	share := func(name, help string) prometheus.Histogram {
		return auto.NewHistogram(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: []float64{.05, .1, .25, .5, .75, .9, 1}})
	}
	return &Metrics{
		registry: registry,
		stages: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "stage_seconds", Help: "Time spent in each stage of a request.", Buckets: prometheus.ExponentialBuckets(0.0001, 3, 14),
		}, []string{"stage"}),
		Decisions:    counter("decisions_total", "Recorded decisions.", "door", "action", "verdict"),
		Violations:   counter("violations_total", "Rules that fired, by effect: deny, ask or warn.", "rule", "effect"),
		Refusals:     counter("refusals_total", "Requests refused before policy, by problem code.", "code"),
		Outcomes:     counter("outcomes_total", "How admitted work ended.", "action", "status"),
		Starts:       counter("starts_total", "Containers handed to callers: warm or cold.", "kind"),
		Reloads:      counter("reloads_total", "Changes to watched files: ok or failed.", "source", "result"),
		ReloadBroken: auto.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + "reload_broken", Help: "1 while the files on disk cannot be loaded."}, []string{"source"}),
		ShadowDisagreements: counter("shadow_disagreements_total", "Decisions on which the shadow policy differs, by its verdict.",
			"verdict"),
		ShadowSkipped: counter("shadow_skipped_total", "Decisions that the shadow policy was too far behind to see.").WithLabelValues(),
		LogFailures:   counter("log_failures_total", "Records that could not be written.").WithLabelValues(),
		Orphans:       counter("orphans_removed_total", "Containers that the sweeper had to remove.").WithLabelValues(),
		MemoryUse:     share("run_memory_ratio", "Each run's peak memory as a share of its limit."),
		CPUUse:        share("run_cpu_ratio", "Each run's CPU time as a share of its limit."),
	}
}

// Stage records that a stage, begun at start, has just ended.
func (m *Metrics) Stage(stage string, start time.Time) {
	m.stages.WithLabelValues(stage).Observe(time.Since(start).Seconds())
}

// Gauge adds a gauge that is read at each scrape.
func (m *Metrics) Gauge(name, help string, read func() float64) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, read))
}

// LabeledGauge adds one series of a gauge that has a label.
func (m *Metrics) LabeledGauge(name, help, label, value string, read func() float64) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help, ConstLabels: prometheus.Labels{label: value}}, read))
}

// Counter adds a counter that is read at each scrape.
func (m *Metrics) Counter(name, help string, read func() float64) {
	m.registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Name: prefix + name, Help: help}, read))
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}
