package sandboxes

import (
	"slices"
	"time"
)

const (
	// keptImages limits the images that a principal's list shows.
	keptImages = 64
	// imageRetention is how long that list outlasts the last call of a principal with no sandboxes.
	imageRetention = 24 * time.Hour
)

// KnownImage is one that a principal has pulled or run. Other principals' images are not listed.
type KnownImage struct {
	// Tag is empty if it was named only by a digest.
	Tag, Pinned, ID string
}

// RememberImage adds an image to [Tenant.Images], in place of any other with its tag.
func (t *Tenant) RememberImage(image KnownImage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if image.Tag == "" && slices.ContainsFunc(t.images, func(i KnownImage) bool { return i.Pinned == image.Pinned }) {
		return
	}
	t.images = slices.DeleteFunc(t.images, func(i KnownImage) bool { return i.Tag == image.Tag && i.Tag != "" })
	t.images = append(t.images[max(len(t.images)-keptImages+1, 0):], image)
}

// Images returns the images that the principal has used lately, oldest first.
func (t *Tenant) Images() []KnownImage {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.images)
}
