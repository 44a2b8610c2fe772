package replica

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// askTimeout is how long a replica has to say what it holds.
const askTimeout = 5 * time.Second

// ID is this replica's.
func (r *Replica) ID() string { return r.id }

// ID is that replica's.
func (p *Peer) ID() string { return p.replica.ID }

// Holdings is another replica's answer about the sandboxes that it has.
type Holdings struct {
	Peer      *Peer
	Sandboxes []client.OwnedSandbox
	Err       error
}

// AskForSandboxes asks each of the other replicas at once, with an admin's token. Only the one that has a Docker container knows of it.
func (r *Replica) AskForSandboxes(ctx context.Context, token string, filter client.SandboxFilter) ([]Holdings, error) {
	others, err := r.member.Others(ctx)
	if err != nil {
		return nil, unavailable(err)
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answers := make([]Holdings, len(others))
	var asking sync.WaitGroup
	for i, other := range others {
		asking.Go(func() {
			peer := client.Client{URL: "https://" + other.ID, Token: token, HTTP: &http.Client{Transport: r.transport}}
			list, err := peer.AllSandboxes(context.WithValue(ctx, addressKey{}, other.Address), filter)
			answers[i] = Holdings{Peer: &Peer{replica: other}, Sandboxes: list.Sandboxes, Err: err}
		})
	}
	asking.Wait()
	return answers, nil
}
