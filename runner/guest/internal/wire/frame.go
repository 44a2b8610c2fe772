// Package wire is the protocol between the gateway and the guest: streams of
// typed frames, multiplexed over one byte stream.
//
// It is built for a hostile peer, which general multiplexers are not. Only the gateway opens
// streams. No frame from the guest starts a goroutine or triggers an automatic reply. A stream
// buffers at most [Window] bytes, and a write that makes no progress ends the session.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The guest comes from a signed image, which may be older or newer than the gateway.
// A session uses the lower of their two versions. The frame header and [Hello] never change.
const (
	// Version rises with any change to the protocol that an older peer could not simply refuse.
	Version = 4
	// MinVersion is the oldest that both sides still speak.
	MinVersion = 1
)

// Limits that both sides enforce.
const (
	// MaxPayload bounds one frame.
	MaxPayload = 32 << 10
	// Window bounds what one side of a stream has sent and the other has not yet read.
	Window = 128 << 10
	// MaxRequest bounds a request, which may span frames.
	MaxRequest = 4 << 20
	// MaxEntries bounds a folder's listing.
	MaxEntries = 50_000
	// MaxCollected bounds the number of files that one run returns.
	MaxCollected = 1000
	// MaxDepth bounds the names in the path of a collected file.
	MaxDepth = 64
	// MaxPath bounds a path or a link's target, as Linux does.
	MaxPath = 4096
	// MaxProcesses bounds a list of processes, and MaxCommand the text of each.
	MaxProcesses = 10_000
	MaxCommand   = 512

	headerSize = 9
	// frameCost is charged to the window for each frame, so that empty ones are not free.
	frameCost = 64
)

// Kind says what a frame holds.
type Kind uint8

// Frames that the session handles itself, outside flow control.
const (
	kindOpen Kind = iota + 1
	kindClose
	kindCredit
	kindFlag
	kindNote
)

// Frames that a stream delivers in order.
const (
	// KindHello holds a [Hello], in both directions.
	KindHello Kind = iota + 16
	// KindPart holds the start of a request that goes on in the next frame.
	KindPart
	KindRun   // a Program, then its files as data, then its stdin
	KindPrime // a Program
	KindPut   // an Entry, then data
	KindGet   // an Entry that holds only a path; likewise the next two
	KindStat
	KindList
	KindListen // empty
	KindAccept // empty; after KindOK, data flows both ways
	KindData
	KindEnd // no more data in this direction
	KindOK
	KindFailure // a Failure
	KindEntry   // an Entry
	KindStarted
	KindStdout
	KindStderr
	KindExit // an Exit
	// KindKernel is empty, and its KindOK holds a [Kernel]. A guest that is too old for it answers [FailedInvalid].
	KindKernel

	// The rest is since version 3.

	KindMove      // a Move; until its answer, KindWorking comes every few seconds
	KindWorking   // empty
	KindRemove    // an Entry that holds only a path
	KindProcesses // empty; answered by a KindProcess for each, and KindOK
	KindProcess   // a Process
	KindStats     // empty; its KindOK holds a Stats
	KindDial      // a Dial; after KindOK, data flows both ways
	KindDisplay   // what a cell shows, beside KindStdout and KindStderr
)

// ErrProtocol means that the peer broke the protocol.
var ErrProtocol = errors.New("protocol violation")

// Frame is one message on a stream.
type Frame struct {
	Kind    Kind
	Payload []byte
}

func (f Frame) cost() int { return len(f.Payload) + frameCost }

func appendFrame(to []byte, stream uint32, f Frame) []byte {
	to = binary.BigEndian.AppendUint32(to, stream)
	to = append(to, byte(f.Kind))
	to = binary.BigEndian.AppendUint32(to, uint32(len(f.Payload)))
	return append(to, f.Payload...)
}

func readFrame(r io.Reader) (stream uint32, f Frame, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, f, err
	}
	size := binary.BigEndian.Uint32(header[5:])
	if size > MaxPayload {
		return 0, f, fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, size)
	}
	f = Frame{Kind: Kind(header[4]), Payload: make([]byte, size)}
	_, err = io.ReadFull(r, f.Payload)
	return binary.BigEndian.Uint32(header[:]), f, err
}
