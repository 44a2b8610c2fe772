// Package protocol is what a gateway and its launcher say to each other.
//
// Each call has a connection of its own: one line of JSON each way. An archive follows the request to load an image,
// and a kernel and an initial disk follow one that has a [Boot].
// A list of changes has a reply for each, and then one with none. The launcher gives up a call on a disk when the gateway's side ends.
// The connection of a start stays open, and the container is removed when the gateway's side of it ends.
package protocol

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

// Version changes with every change to these messages. Both sides come from one program, so they must be equal.
const Version = 3

// MaxRequestBytes bounds a request's line.
const MaxRequestBytes = 1 << 20

// MaxBootFileBytes bounds a kernel, and an initial disk.
const MaxBootFileBytes = 128 << 20

// The calls.
const (
	CallFacts       = "facts"
	CallStart       = "start"
	CallSweep       = "sweep"
	CallListImages  = "list_images"
	CallLoadImage   = "load_image"
	CallRemoveImage = "remove_image"
	CallChanges     = "changes"
	CallSnapshot    = "snapshot"
	CallListDisks   = "list_disks"
	CallRemoveDisk  = "remove_disk"
)

// Request has the fields that its call needs.
type Request struct {
	Version int    `json:"version"`
	Call    string `json:"call"`
	// Gateway begins the names of the caller's containers.
	Gateway string  `json:"gateway"`
	Launch  *Launch `json:"launch,omitempty"`
	// Image is the one to load or remove.
	Image Image `json:"image,omitzero"`
	// Before is the time by which a swept container's deadline has passed.
	Before time.Time `json:"before,omitzero"`
	// Disk is the one to compare, copy or remove, and Copy is the id of its copy.
	Disk string `json:"disk,omitempty"`
	Copy string `json:"copy,omitempty"`
	// Boot is for a call that needs a virtual machine.
	Boot *Boot `json:"boot,omitempty"`
}

// Boot announces a virtual machine's two files.
type Boot struct {
	VM          runner.VM `json:"vm"`
	KernelBytes int64     `json:"kernel_bytes"`
	InitrdBytes int64     `json:"initrd_bytes"`
}

// Launch is a [runner.Launch] whose images have been loaded.
type Launch struct {
	Decision  string           `json:"decision"`
	Image     Image            `json:"image"`
	GuestFrom *Image           `json:"guest_from,omitempty"`
	Container runner.Container `json:"container"`
	Deadline  time.Time        `json:"deadline"`
	// Disk has no From: the gateway asks for a snapshot first, and resumes that.
	Disk *runner.Disk `json:"disk,omitempty"`
}

// Image names an image by its digests.
type Image struct {
	Manifest string `json:"manifest"`
	Config   string `json:"config"`
}

// ImageOf returns the digests of an image.
func ImageOf(image runner.Image) Image { return Image{Manifest: image.Manifest, Config: image.Config} }

// Runner returns the image with no way to fetch it.
func (i Image) Runner() runner.Image { return runner.Image{Manifest: i.Manifest, Config: i.Config} }

// LaunchOf returns what the launcher is told of a launch.
func LaunchOf(l runner.Launch) *Launch {
	launch := &Launch{Decision: l.Decision, Image: ImageOf(l.Image), Container: l.Container, Deadline: l.Deadline, Disk: l.Disk}
	if l.Image.GuestFrom != nil {
		launch.GuestFrom = new(ImageOf(*l.Image.GuestFrom))
	}
	return launch
}

// Runner is the inverse of [LaunchOf].
func (l Launch) Runner() runner.Launch {
	launch := runner.Launch{Decision: l.Decision, Image: l.Image.Runner(), Container: l.Container, Deadline: l.Deadline, Disk: l.Disk}
	if l.GuestFrom != nil {
		launch.Image.GuestFrom = new(l.GuestFrom.Runner())
	}
	return launch
}

// Reply has the fields that answer its call, or a Failure.
type Reply struct {
	Failure *Failure      `json:"failure,omitempty"`
	Facts   *Facts        `json:"facts,omitempty"`
	Images  []StoredImage `json:"images,omitempty"`
	Removed []string      `json:"removed,omitempty"`
	// Counters describe the last three of a start's files.
	Counters []Counter          `json:"counters,omitempty"`
	Disks    map[string]int64   `json:"disks,omitempty"`
	Change   *runner.JSONChange `json:"change,omitempty"`
}

// The files that come with the reply to a start, in order.
const (
	FileStdin = iota
	FileStdout
	FileStderr
	FileCPUNanoseconds
	FilePeakMemoryBytes
	FileMemoryKills
	Files
)

// Counter says how to read a number from a cgroup's file: it follows Key, if there is one, and is multiplied by Unit.
type Counter struct {
	Key  string `json:"key"`
	Unit int64  `json:"unit"`
}

// Facts describes a launcher.
type Facts struct {
	runner.Facts
	// Runtimes has the name and version of each tier's runtime.
	Runtimes      map[string]string
	CgroupVersion int
	// NoDisks is the reason that the machine cannot make disks, if it cannot, and NoVMs the same for virtual machines.
	NoDisks, NoVMs string
}

// StoredImage is an image that is unpacked.
type StoredImage struct {
	Image
	InUse bool `json:"in_use"`
}

// ErrNoImage is the failure of a start whose image is not loaded.
var ErrNoImage = errors.New("the launcher does not have the image")

// ErrNoBoot is the failure of a call that needs a virtual machine, and came with no [Boot].
var ErrNoBoot = errors.New("only a virtual machine may read this disk")

// Failure is an error that keeps its kind across the connection.
type Failure struct {
	Message    string `json:"message"`
	Unenforced bool   `json:"unenforced,omitempty"`
	NoImage    bool   `json:"no_image,omitempty"`
	NoBoot     bool   `json:"no_boot,omitempty"`
	NoDisk     bool   `json:"no_disk,omitempty"`
	ChangesCut bool   `json:"changes_cut,omitempty"`
}

// FailureOf returns nil for a nil error.
func FailureOf(err error) *Failure {
	if err == nil {
		return nil
	}
	return &Failure{Message: err.Error(), Unenforced: errors.Is(err, runner.ErrUnenforced), NoImage: errors.Is(err, ErrNoImage),
		NoBoot: errors.Is(err, ErrNoBoot), NoDisk: errors.Is(err, runner.ErrNoDisk), ChangesCut: errors.Is(err, runner.ErrChangesCut)}
}

func (f *Failure) Error() string { return f.Message }

// Is matches [runner.ErrUnenforced], [runner.ErrNoDisk], [runner.ErrChangesCut], [ErrNoImage] and [ErrNoBoot].
func (f *Failure) Is(target error) bool {
	return f.Unenforced && target == runner.ErrUnenforced || f.NoImage && target == ErrNoImage || f.NoBoot && target == ErrNoBoot ||
		f.NoDisk && target == runner.ErrNoDisk || f.ChangesCut && target == runner.ErrChangesCut
}

// ReadRequest refuses a field that it does not know. rest yields what follows the request's line.
func ReadRequest(from io.Reader) (request Request, rest io.Reader, err error) {
	limited := bufio.NewReader(io.LimitReader(from, MaxRequestBytes))
	line, err := limited.ReadBytes('\n')
	if err != nil {
		return request, nil, fmt.Errorf("the request is not a line of at most %d bytes: %w", MaxRequestBytes, err)
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&request)
	switch {
	case request.Version != Version && request.Version != 0:
		err = fmt.Errorf("the gateway speaks version %d and the launcher version %d; restart both from the same release", request.Version, Version)
	case err != nil:
		err = fmt.Errorf("the request is malformed: %w", err)
	case request.Version == 0 || len(bytes.TrimSpace(line[decoder.InputOffset():])) > 0:
		err = errors.New("the request is malformed: it must be one object with a version")
	}
	return request, io.MultiReader(limited, from), err
}
