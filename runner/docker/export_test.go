package docker

// KeepSystemVolumes lowers [systemCacheSize].
func (e *Engine) KeepSystemVolumes(n int) { e.systems.Resize(n) }
