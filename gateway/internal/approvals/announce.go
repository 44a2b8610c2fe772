package approvals

import (
	"context"
	"fmt"
	"html"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/webhook"
)

// announcement is the body of the webhook's POST. It holds nothing of the request's content, which could not be erased there.
type announcement struct {
	Version int `json:"version"`
	// Text is for chat services that show this member.
	Text      string    `json:"text"`
	ID        string    `json:"id"`
	Principal string    `json:"principal"`
	Action    string    `json:"action"`
	Rules     []string  `json:"rules"`
	Expires   time.Time `json:"expires"`
	URL       string    `json:"url,omitempty"`
}

// Announce posts the oldest pending approval that the sink has not accepted yet, and reports whether there was one.
// consoleURL is the gateway's address for people, or "". After a crash, an approval may be posted again.
func (s *Service) Announce(ctx context.Context, sink *webhook.Sink, consoleURL string) (posted bool, err error) {
	rows, err := s.ledger.Store().UnannouncedApprovals(ctx, s.now(), 1)
	if err != nil || len(rows) == 0 {
		return false, err
	}
	a := s.describe(rows[0])
	body := announcement{Version: 1, ID: a.ID, Principal: a.Principal, Action: a.Action, Rules: a.Rules, Expires: a.Expires}
	where := "sallyport approval show " + a.ID
	if consoleURL != "" {
		body.URL = strings.TrimRight(consoleURL, "/") + "/console/approvals/" + a.ID
		where = body.URL
	}
	// An issuer's subject may hold the characters of a chat service's markup.
	name := html.EscapeString(strings.ReplaceAll(a.Principal, "`", "'"))
	body.Text = fmt.Sprintf("Sallyport: a request of `%s` (%s) waits for approval: %s", name, a.Action, where)
	if err := sink.Post(ctx, body); err != nil {
		return false, err
	}
	return true, s.ledger.Transact(ctx, func(tx *store.Tx) ([]ledger.Entry, error) { return nil, tx.SetAnnounced(a.ID) })
}
