// Package sandboxes is the one owner of sandboxes, their processes, buffered output and files.
//
// Doors translate their protocol into calls of a [Service], which has each step admitted by
// the gate. A denial is an error, made by [problem.Denied]. A principal can name only its own
// sandboxes, and all that the service keeps for it is bounded.
package sandboxes

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// Options configures a service.
type Options struct {
	Gate      *admission.Gate
	Languages map[string]config.Language
	// Peers is nil for a gateway without replicas.
	Peers Peers
	// Images returns the references of the images that were signed here. It may be nil.
	Images func() []string
	// Running is cancelled when the gateway stops.
	Running context.Context
	Now     func() time.Time
}

// Service runs programs and owns every sandbox. Call [Service.ReapStopped] while it serves.
type Service struct {
	Options
	workspaces *workspaceCache
	ended      *lru.Cache[string, endedSandbox]

	mu      sync.Mutex
	tenants map[string]*Tenant

	// expiries has what [Service.PublishExpiries] last published for each disk. Only it uses them.
	expiries map[string]time.Time
}

// New returns a service with no sandboxes.
func New(options Options) *Service {
	ended, _ := lru.New[string, endedSandbox](maxEnded) // fails only for a size below 1
	return &Service{Options: options, workspaces: newWorkspaceCache(options.Running), ended: ended, tenants: map[string]*Tenant{}}
}

func (s *Service) parseBody(ctx context.Context, action string, body client.Request) (request.Parsed, error) {
	return admission.Compute(ctx, func() (request.Parsed, error) { return s.parser().Parse(action, body) })
}

// parser has the caches that are declared now.
func (s *Service) parser() request.Parser {
	return request.Parser{Languages: s.Languages, Caches: s.Gate.Settings().Caches}
}
