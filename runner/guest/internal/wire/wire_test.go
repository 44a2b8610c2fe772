package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// sessionReading gives a gateway's session, with one stream open, these bytes from a guest.
func sessionReading(data []byte) (*Session, *Stream) {
	r, w := io.Pipe()
	defer r.Close()
	session := NewSession(struct {
		io.Reader
		io.Writer
	}{r, io.Discard}, time.Hour, nil)
	stream, _ := session.Open()
	go func() { _, _ = w.Write(data); w.Close() }()
	<-session.Done()
	_ = session.Err() // waits for the streams to be ended too
	return session, stream
}

func hostileInputs() map[string][]byte {
	return map[string][]byte{
		"a stream of its own": appendFrame(nil, 2, Frame{Kind: kindOpen}),
		"an oversized frame":  appendFrame(nil, 1, Frame{KindData, make([]byte, MaxPayload+1)})[:headerSize],
		"unearned credit":     appendFrame(nil, 1, Frame{kindCredit, []byte{0, 0, 0, 1}}),
		"negative credit":     appendFrame(nil, 1, Frame{kindCredit, []byte{255, 255, 255, 255}}),
		"short credit":        appendFrame(nil, 1, Frame{Kind: kindCredit}),
		"endless empty data":  bytes.Repeat(appendFrame(nil, 1, Frame{Kind: KindData}), Window/frameCost+1),
		"data past the window": bytes.Repeat(
			appendFrame(nil, 1, Frame{KindData, make([]byte, MaxPayload)}), Window/MaxPayload),
	}
}

func TestAViolationEndsTheSession(t *testing.T) {
	for name, data := range hostileInputs() {
		if session, _ := sessionReading(data); !errors.Is(session.Err(), ErrProtocol) {
			t.Errorf("%s gave %v", name, session.Err())
		}
	}
}

func FuzzSession(f *testing.F) {
	for _, data := range hostileInputs() {
		f.Add(data[:min(len(data), 100)])
	}
	for kind := kindClose; kind <= kindNote; kind++ {
		f.Add(bytes.Repeat(appendFrame(nil, 1, Frame{Kind: kind}), 2))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		session, stream := sessionReading(data)
		buffered := 0
		for _, frame := range stream.inbox {
			buffered += frame.cost()
		}
		if buffered > Window || stream.credit > Window || len(session.streams) > 0 || len(session.pending) > headerSize {
			t.Errorf("buffered %d, credit %d, streams %d, replies %d", buffered, stream.credit, len(session.streams), len(session.pending))
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode(&Program{Args: []string{"a", "\xff"}, Env: []string{""}, CPUTimeMS: -1, TTY: true}))
	f.Add(Encode(&Entry{Path: "a", Size: 1 << 62}))
	f.Add(Encode(&Exit{Signal: 9, CPULimit: true}))
	f.Add(Encode(&Program{TimeoutMS: 1, HostCPU: true}))
	f.Add(Encode(&Entry{KeepMode: true}))
	f.Add(Encode(&Exit{TimedOut: true}))
	f.Add(Encode(&Program{User: "a", Modes: []int64{0, 0o755}, Cell: true, Code: "1"}))
	f.Add(Encode(&Entry{HardLink: "a", Owner: "b"}))
	f.Add(Encode(&Exit{Interpreter: InterpreterKept}))
	f.Add(Encode(&Process{PID: 2, State: "S", Command: "a"}))
	f.Add(Encode(&Move{From: "a", To: "b"}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, pair := range [][2]Message{
			{&Program{}, &Program{}}, {&Entry{}, &Entry{}}, {&Exit{}, &Exit{}}, {&Control{}, &Control{}},
			{&Process{}, &Process{}}, {&Stats{}, &Stats{}}, {&Move{}, &Move{}}, {&Dial{}, &Dial{}},
		} {
			if Decode(data, pair[0]) != nil {
				continue
			}
			encoded := Encode(pair[0])
			if err := Decode(encoded, pair[1]); err != nil || !cmp.Equal(pair[0], pair[1]) {
				t.Errorf("%+v came back as %+v: %v", pair[0], pair[1], err)
			}
			if Decode(encoded[:len(encoded)-1], pair[1]) == nil || Decode(append(encoded, 0), pair[1]) == nil {
				t.Errorf("%x decodes with a byte more or less", encoded)
			}
		}
	})
}

func TestStreamsEchoBesideOneThatIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		defer ours.Close()
		NewSession(theirs, time.Hour, func(s *Stream) {
			_, _ = io.Copy(s, &Reader{Next: s.Receive})
			_ = s.Send(KindEnd, nil)
			s.Close()
		})
		session := NewSession(ours, time.Hour, nil)
		stuck, _ := session.Open()
		go func() { _, _ = io.Copy(stuck, rand.NewChaCha8([32]byte{})) }()
		var streams sync.WaitGroup
		for seed := range byte(20) {
			streams.Go(func() {
				random := rand.NewChaCha8([32]byte{seed})
				sent := make([]byte, random.Uint64()%(5*Window))
				_, _ = random.Read(sent)
				s, _ := session.Open()
				go func() { _, _ = s.Write(sent); _ = s.Send(KindEnd, nil) }()
				if got, err := io.ReadAll(&Reader{Next: s.Receive}); err != nil || !bytes.Equal(got, sent) {
					t.Errorf("seed %d: %d bytes came back of %d: %v", seed, len(got), len(sent), err)
				}
			})
		}
		streams.Wait()
	})
}

func TestAWriteHasADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, _ := net.Pipe()
		defer ours.Close()
		stream, _ := NewSession(ours, time.Minute, nil).Open()
		if err := stream.Send(KindData, make([]byte, 2*Window)); !errors.Is(err, ErrStalled) {
			t.Errorf("got %v", err)
		}
	})
}
