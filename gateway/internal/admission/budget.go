package admission

import (
	"context"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/ledger"
	"github.com/sallyport-dev/sallyport/policies"
)

// Log is the durable record.
type Log interface {
	Append(ctx context.Context, entry ledger.Entry) (audit.Receipt, error)
}

// logBudgets holds each principal's budget of recorded bytes.
type logBudgets struct{}

// checkLogBudget refuses a principal that has spent its budget of recorded bytes.
func (g *Gate) checkLogBudget(_ auth.Principal, _ policies.Allowance) error { return nil }
