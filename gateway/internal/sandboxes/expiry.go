package sandboxes

import (
	"context"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
)

// ExpiryInterval is how often a replica calls [Service.PublishExpiries].
const ExpiryInterval = time.Second

// publishedExpiry is when the other replicas may take a disk for gone. For one that is held it stays an hour or more ahead.
func publishedExpiry(d *admission.Disk) time.Time {
	if d.Held() {
		return d.Expiry().Truncate(time.Hour).Add(2 * time.Hour)
	}
	return d.Expiry()
}

// PublishExpiries tells the other replicas of the disks whose ttl a suspension has put off. Call it from one goroutine.
func (s *Service) PublishExpiries(context.Context) {
	published := map[string]time.Time{}
	for _, d := range s.Gate.Disks() {
		expiry := publishedExpiry(d)
		// After a failure the next call tries again.
		if !expiry.Equal(d.Expires) && d.Ended() == "" && (expiry.Equal(s.expiries[d.ID]) || s.publishExpiry(d)) {
			published[d.ID] = expiry
		}
	}
	s.expiries = published
}

func (s *Service) publishExpiry(d *admission.Disk) (done bool) {
	if d.IsSnapshot() {
		return s.publishSnapshot(d) == nil
	}
	sb := s.tenant(d.Owner.Name).byID(d.ID)
	if sb == nil {
		// It is a Docker container's, unless its sandbox has just been removed.
		return d.Ended() == "" && s.Peers.PublishDisk(d.Owner.Name, replica.Disk{ID: d.ID, Expires: publishedExpiry(d)}) == nil
	}
	if !sb.lifecycle.TryLock() {
		return false
	}
	defer sb.lifecycle.Unlock()
	return s.publish(sb.State().Container) == nil
}
