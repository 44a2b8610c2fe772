package ledger

import "time"

var TagDigest = tagDigest

func (r *Reader) SetSearchStep(step time.Duration) { r.searchStep = step }
