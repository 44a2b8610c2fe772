package dockerapi

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"
)

func TestAReaderGetsEveryByteOfMoreThanAJournalHolds(t *testing.T) {
	t.Parallel()
	for _, passing := range []bool{false, true} {
		j, source := newJournal(time.Now), rand.NewChaCha8([32]byte{1})
		j.passing = passing
		_, cursor := j.open()
		var sent, got [stderr + 1]bytes.Buffer
		go func() {
			defer j.endRun()
			for random := rand.New(source); sent[stdout].Len() < 2*journalBytes; {
				stream, data := stdout+byte(random.IntN(2)), make([]byte, 1+random.IntN(1<<random.IntN(17)))
				_, _ = source.Read(data)
				sent[stream].Write(data)
				j.write(t.Context(), stream, data)
			}
		}()
		eventually(t, "a full journal", func() bool { return j.bytes() > journalBytes })
		must(t, cursor.follow(t.Context(), func(c chunk) error {
			_, err := got[c.stream].Write(c.data)
			return err
		}))
		for _, stream := range []byte{stdout, stderr} {
			if !bytes.Equal(sent[stream].Bytes(), got[stream].Bytes()) {
				t.Errorf("stream %d: sent %d bytes, and got %d others", stream, sent[stream].Len(), got[stream].Len())
			}
		}
		if kept := j.bytes(); kept > journalBytes || passing != (kept == 0) {
			t.Errorf("passing is %t, and %d bytes are kept", passing, kept)
		}
	}
}

func TestAnExecsOutputIsNotKeptForNobody(t *testing.T) {
	t.Parallel()
	j := newJournal(time.Now)
	j.passing = true
	_, cursor := j.open()
	j.write(t.Context(), stdout, []byte("before"))
	cursor.close()
	j.write(t.Context(), stdout, []byte("after"))
	if kept := j.bytes(); kept != 0 {
		t.Errorf("%d bytes are kept", kept)
	}
}

func TestAReaderThatFellBehindIsTold(t *testing.T) {
	t.Parallel()
	j := newJournal(time.Now)
	_, cursor := j.open()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 3 {
		j.write(ended, stdout, make([]byte, journalBytes/2))
	}
	var got []byte
	err := cursor.follow(t.Context(), func(c chunk) error {
		got = append(got, c.data...)
		return nil
	})
	if !errors.Is(err, errFellBehind) || !bytes.HasPrefix(got, []byte("sallyport: output was dropped")) {
		t.Errorf("got %.80q, %v", got, err)
	}
}
