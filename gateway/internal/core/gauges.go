package core

func (c *Core) exportGauges() {
	m := c.Metrics
	m.Gauge("containers", "Runs in progress and long-lived sandboxes.", func() float64 { return float64(c.Gate.Load().Containers) })
	m.Gauge("queue_waiting", "Requests that wait for room.", func() float64 { return float64(c.Gate.Load().Waiting) })
	m.Gauge("memory_reserved_bytes", "Memory promised to containers.", func() float64 { return float64(c.Gate.Load().ReservedBytes) })
	m.Gauge("disk_reserved_bytes", "Disk promised to containers, or held by suspended sandboxes and snapshots.", func() float64 { return float64(c.Gate.Load().DiskBytes) })
	m.Gauge("request_bytes", "Bytes of requests in progress.", func() float64 { return float64(c.Gate.Load().RequestBytes) })
	m.Gauge("answer_bytes", "Bytes of answers being built or sent.", func() float64 { return float64(c.Gate.Load().ResponseBytes) })
	m.Gauge("principals", "Principals that hold something or have called lately.", func() float64 { return float64(c.Gate.Load().Accounts) })
	m.Gauge("pool_size", "Warm containers wanted.", func() float64 { return float64(c.pool.Stats().Size) })
	m.Gauge("pool_ready", "Warm containers ready.", func() float64 { return float64(c.pool.Stats().Ready) })
	for name := range c.pool.Stats().ReadyByEntry {
		m.LabeledGauge("pool_entry_ready", "Warm containers ready, by the setting that asks for them.", "entry", name,
			func() float64 { return float64(c.pool.Stats().ReadyByEntry[name]) })
	}
	m.Gauge("pool_starting", "Warm containers starting.", func() float64 { return float64(c.pool.Stats().Starting) })
	m.Gauge("pool_removing", "Used containers being removed.", func() float64 { return float64(c.pool.Stats().Removing) })
	m.Counter("pool_failures_total", "Warm starts that were denied or failed, and members that died.", func() float64 { return float64(c.pool.Stats().Failures) })
	m.Gauge("engine_up", "1 while the container engine answers.", func() float64 { return asGauge(c.BackendState.up.Load()) })
	m.Gauge("log_up", "1 while a decision could be recorded.", func() float64 { return asGauge(c.Ledger.Healthy(c.Running) == nil) })
}

func asGauge(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
