package runner

import "context"

// How a back end holds the size of a disk.
const (
	// DiskOwn is a file system for each container, which also holds the image's volumes.
	DiskOwn = "own"
	// DiskQuota is a quota on the engine's file system, which covers only the root.
	DiskQuota = "quota"
)

// What a container may have in [Container.Unenforced] because of its disk or its user.
const (
	// UnenforcedDisk means that nothing keeps the container's writes within its disk's size.
	UnenforcedDisk = "disk"
	// UnenforcedUserNamespace means that root in the container is the host's root.
	UnenforcedUserNamespace = "user_namespace"
)

// Disk is the writable layer over an image. It outlives its container and the gateway, until [Disks.RemoveDisk].
// One container at a time uses it, always with the same image and size.
type Disk struct {
	ID string `json:"id"`
	// From is the disk of which a new one is to be a copy.
	From string `json:"from,omitempty"`
	// Resume says that it exists already. Otherwise it must not.
	Resume bool `json:"resume,omitempty"`
}

var isDiskID = matcher(`^[a-z0-9]{1,64}$`)

// ValidDiskID reports whether an id is safe in the name of a file or a container.
func ValidDiskID(id string) bool { return isDiskID(id) }

// Disks is the part of a [Backend] that keeps disks. A disk that does not exist gives [ErrNoDisk].
// [Backend.ImagesInUse] counts the image under each disk, and no sweep removes a disk.
type Disks interface {
	// Changes calls each for every difference between a disk and its image, a folder before what it holds.
	// The disk may be in use. It is read from outside, and no link on it is followed.
	Changes(ctx context.Context, disk string, each func(Change) error) error
	// Snapshot copies a disk as it is at one moment, also while it is in use. After an error there is no copy.
	Snapshot(ctx context.Context, disk, copyID string) error
	// ListDisks returns the bytes of the host's disk that each of this gateway's disks takes, by id.
	ListDisks(ctx context.Context) (map[string]int64, error)
	// RemoveDisk removes a disk that no container uses. One that does not exist is no error.
	RemoveDisk(ctx context.Context, disk string) error
}

// The kinds of [Change].
const (
	ChangeAdded   = "added"
	ChangeChanged = "changed"
	ChangeDeleted = "deleted"
)

// The types of file in a [Change].
const (
	TypeFile   = "file"
	TypeFolder = "folder"
	TypeLink   = "link"
	TypeOther  = "other"
)

// Change is one path at which a disk differs from its image. A deleted folder stands for all that it held.
// A folder that is in both is listed only if its mode or owner differs.
type Change struct {
	// Path is absolute, and may be any bytes. The fields after Kind are zero for a deletion.
	Path      string
	Kind      string
	Type      string
	Mode      int64
	SizeBytes int64
	// SHA256 is that of a regular file, in hex. It is empty once the files read add up to more than
	// the disk's size, which only sparse files and hard links can do, and for one that changed while it was read.
	SHA256 string
	// Link is the target of a symbolic link.
	Link string
}

// JSONChange is a [Change] whose names need not be UTF-8 to pass through JSON.
type JSONChange struct {
	Change
	Path, Link []byte
}

// JSON returns the form in which a change goes to another process.
func (c Change) JSON() *JSONChange {
	return &JSONChange{Change: c, Path: []byte(c.Path), Link: []byte(c.Link)}
}

// Plain is the inverse of [Change.JSON].
func (j JSONChange) Plain() Change {
	j.Change.Path, j.Change.Link = string(j.Path), string(j.Link)
	return j.Change
}

// NoDisks is the [Disks] of a back end that keeps none.
type NoDisks struct{}

// Changes implements [Disks].
func (NoDisks) Changes(context.Context, string, func(Change) error) error { return ErrNoDisk }

// Snapshot implements [Disks].
func (NoDisks) Snapshot(context.Context, string, string) error { return ErrNoDisk }

// ListDisks implements [Disks].
func (NoDisks) ListDisks(context.Context) (map[string]int64, error) { return map[string]int64{}, nil }

// RemoveDisk implements [Disks].
func (NoDisks) RemoveDisk(context.Context, string) error { return nil }
