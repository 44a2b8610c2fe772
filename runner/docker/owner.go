package docker

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/docker/docker/api/types/filters"

	"github.com/sallyport-dev/sallyport/runner"
)

// The labels on containers and volumes.
const (
	labelGateway  = "dev.sallyport.gateway"
	labelInstance = "dev.sallyport.instance"
	labelDecision = "dev.sallyport.decision"
	labelDeadline = "dev.sallyport.deadline"
	// labelImage is on a volume: the manifest digest of the image that it came from.
	labelImage = "dev.sallyport.image"
	// These are on the container of a kept disk: its id, and its [diskRecord].
	labelDisk       = "dev.sallyport.disk"
	labelDiskRecord = "dev.sallyport.disk.record"
)

// namePrefix begins the name of every container and volume. A container inherits
// its image's labels, but never a name.
const namePrefix = "sallyport-"

// diskPrefix begins the name of a kept disk's container.
const diskPrefix = namePrefix + "disk-"

// owner labels what one gateway process makes in an engine that others share.
type owner struct{ gateway, instance string }

func (o owner) labels() map[string]string {
	return map[string]string{labelGateway: o.gateway, labelInstance: o.instance}
}

func (o owner) containerLabels(decision string, deadline time.Time) map[string]string {
	labels := o.labels()
	labels[labelDecision] = decision
	labels[labelDeadline] = runner.FormatDeadline(deadline)
	return labels
}

func (o owner) filter() filters.Args {
	return filters.NewArgs(filters.Arg("label", labelGateway+"="+o.gateway))
}

// repository holds a tag for each image that the gateway put in the engine. A
// label would change the image's ID.
func (o owner) repository() string {
	sum := sha256.Sum256([]byte(o.gateway))
	return fmt.Sprintf("sallyport.local/loaded/%x", sum[:8])
}

// layers holds a tag for each commit of a disk.
func (o owner) layers() string { return o.repository() + "-disks" }

func (o owner) tag(digest string) string {
	return o.repository() + ":" + strings.TrimPrefix(digest, "sha256:")
}

func newName() string { return namePrefix + strings.ToLower(rand.Text()) }

func newDiskName() string { return diskPrefix + strings.ToLower(rand.Text()) }

func baseTag(id string) string { return "sallyport.local/base:" + strings.TrimPrefix(id, "sha256:") }
