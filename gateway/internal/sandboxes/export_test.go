package sandboxes

import (
	"io"
	"testing"
)

const (
	MaxCalls    = maxCalls
	MaxExecs    = maxExecs
	MaxStreams  = maxStreams
	OutputBytes = outputBytes
)

var Must = must

func (s *Service) Tenant(principal string) *Tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tenantLocked(principal)
}

func (s *Service) Tenants() int { return len(s.tenants) }

func (t *Tenant) Calls() int {
	t.service.mu.Lock()
	defer t.service.mu.Unlock()
	return t.calls
}

func (t *Tenant) Stopped() int          { return len(t.stopped()) }
func (t *Tenant) Streams() []*Stream    { return t.listStreams() }
func (t *Tenant) InputBytes() int64     { return t.input.Load() }
func (t *Tenant) SetRunningExecs(n int) { t.execs.Store(int64(n)) }

func (sb *Sandbox) Stdout() io.Writer { return sb.output.writer(Stdout) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
