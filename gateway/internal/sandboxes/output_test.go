package sandboxes

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"
)

func fill(b *outputBuffer, size int) { _, _ = b.writer(Stdout).Write(make([]byte, size)) }

func readAll(t *testing.T, r *Cursor) ([]byte, error) {
	var got []byte
	err := r.Read(t.Context(), func(c Chunk) error {
		got = append(got, c.Data...)
		return nil
	})
	return got, err
}

func TestAPausedReaderGetsEveryByteOfMoreThanALogHolds(t *testing.T) {
	t.Parallel()
	for _, keep := range []int{logBytes, 0} {
		budget, source := &outputBudget{}, rand.NewChaCha8([32]byte{1})
		b := budget.newBuffer(keep, time.Now)
		cursor := b.open(false, true)
		var sent, got [Stderr + 1]bytes.Buffer
		for random := rand.New(source); sent[Stdout].Len() < 2*logBytes; {
			stream, data := Stdout+byte(random.IntN(2)), make([]byte, 1+random.IntN(1<<random.IntN(17)))
			_, _ = source.Read(data)
			_, _ = io.MultiWriter(&sent[stream], b.writer(stream)).Write(data)
		}
		b.endRun()
		must(t, cursor.Read(t.Context(), func(c Chunk) error {
			_, err := got[c.Stream].Write(c.Data)
			return err
		}))
		for _, stream := range []byte{Stdout, Stderr} {
			if !bytes.Equal(sent[stream].Bytes(), got[stream].Bytes()) {
				t.Errorf("stream %d: sent %d bytes, and got %d others", stream, sent[stream].Len(), got[stream].Len())
			}
		}
		if budget.size > keep || budget.size < keep-2*ChunkBytes {
			t.Errorf("%d bytes are kept, want about %d", budget.size, keep)
		}
	}
}

func TestOutputWithNoReaderIsNotKept(t *testing.T) {
	t.Parallel()
	budget := &outputBudget{}
	ofExec, ofContainer := budget.newBuffer(0, time.Now), budget.newBuffer(logBytes, time.Now)
	cursor := ofExec.open(false, true)
	fill(ofExec, 10)
	cursor.Close()
	fill(ofExec, 10)
	fill(ofContainer, 10)
	ofContainer.discard()
	if budget.size != 0 || len(budget.buffers) != 0 {
		t.Errorf("%d bytes are kept in %d buffers", budget.size, len(budget.buffers))
	}
}

func TestOldLogsAreEvictedBeforeUnreadOutput(t *testing.T) {
	t.Parallel()
	budget := &outputBudget{}
	unread := budget.newBuffer(0, time.Now)
	paused := unread.open(false, true)
	fill(unread, 1<<20)
	unread.endRun()
	logs := make([]*outputBuffer, 2*outputBytes/logBytes)
	for i := range logs {
		logs[i] = budget.newBuffer(logBytes, time.Now)
		if fill(logs[i], logBytes/2+1<<20); budget.size > outputBytes {
			t.Fatalf("%d bytes are kept", budget.size)
		}
	}
	for r, want := range map[*Cursor]int{paused: 1 << 20, logs[0].open(true, false): 0, logs[len(logs)-1].open(true, false): logBytes/2 + 1<<20} {
		if got, err := readAll(t, r); len(got) != want || err != nil {
			t.Errorf("got %d bytes and %v, want %d", len(got), err, want)
		}
	}
}

func TestTheReaderFurthestBehindIsCutOffWithAMessage(t *testing.T) {
	t.Parallel()
	budget := &outputBudget{}
	small, large := budget.newBuffer(0, time.Now), budget.newBuffer(0, time.Now)
	near, far := small.open(false, true), large.open(false, true)
	fill(small, 1<<20)
	small.endRun()
	fill(large, outputBytes)
	if got, err := readAll(t, far); !errors.Is(err, ErrFellBehind) || !bytes.HasPrefix(got, []byte("sallyport: output was dropped")) {
		t.Errorf("got %.80q, %v", got, err)
	}
	if got, err := readAll(t, near); len(got) != 1<<20 || err != nil || budget.size != 0 {
		t.Errorf("the other reader got %d bytes and %v, and %d are kept", len(got), err, budget.size)
	}
}

func TestTheLargestTenantsLoseOutputWhenTheTotalIsExceeded(t *testing.T) {
	t.Parallel()
	r := New(Options{Now: time.Now})
	withLogs := func(principal string, logs int) *Tenant {
		s, err := r.Enter(principal)
		must(t, err)
		for range logs {
			fill(s.output.newBuffer(logBytes, time.Now), 3<<20)
		}
		return s
	}
	modest := withLogs("modest", 2)
	before, greedy := modest.outputSize(), []*Tenant{withLogs("a", 12), withLogs("b", 12), withLogs("c", 12)}
	r.ReapStopped(t.Context())
	total := modest.outputSize()
	for _, s := range greedy {
		total += s.outputSize()
	}
	if total > totalOutputBytes || total < totalOutputBytes*7/8 || modest.outputSize() != before {
		t.Errorf("%d bytes are kept, and %d of the modest principal's %d", total, modest.outputSize(), before)
	}
}
