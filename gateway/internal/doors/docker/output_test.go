package docker

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func fill(b *outputBuffer, size int) { _, _ = b.writer(stdout).Write(make([]byte, size)) }

func readAll(t *testing.T, r *cursor) ([]byte, error) {
	var got []byte
	err := r.read(t.Context(), func(c chunk) error {
		got = append(got, c.data...)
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
		var sent, got [stderr + 1]bytes.Buffer
		for random := rand.New(source); sent[stdout].Len() < 2*logBytes; {
			stream, data := stdout+byte(random.IntN(2)), make([]byte, 1+random.IntN(1<<random.IntN(17)))
			_, _ = source.Read(data)
			_, _ = io.MultiWriter(&sent[stream], b.writer(stream)).Write(data)
		}
		b.endRun()
		must(t, cursor.read(t.Context(), func(c chunk) error {
			_, err := got[c.stream].Write(c.data)
			return err
		}))
		for _, stream := range []byte{stdout, stderr} {
			if !bytes.Equal(sent[stream].Bytes(), got[stream].Bytes()) {
				t.Errorf("stream %d: sent %d bytes, and got %d others", stream, sent[stream].Len(), got[stream].Len())
			}
		}
		if budget.size > keep || budget.size < keep-2*chunkBytes {
			t.Errorf("%d bytes are kept, want about %d", budget.size, keep)
		}
	}
}

func TestOutputIsNotKeptForNobody(t *testing.T) {
	t.Parallel()
	budget := &outputBudget{}
	ofExec, ofContainer := budget.newBuffer(0, time.Now), budget.newBuffer(logBytes, time.Now)
	cursor := ofExec.open(false, true)
	fill(ofExec, 10)
	cursor.close()
	fill(ofExec, 10)
	fill(ofContainer, 10)
	ofContainer.discard()
	if budget.size != 0 || len(budget.buffers) != 0 {
		t.Errorf("%d bytes are kept in %d buffers", budget.size, len(budget.buffers))
	}
}

func TestOldLogsGoBeforeUnreadOutput(t *testing.T) {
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
	for r, want := range map[*cursor]int{paused: 1 << 20, logs[0].open(true, false): 0, logs[len(logs)-1].open(true, false): logBytes/2 + 1<<20} {
		if got, err := readAll(t, r); len(got) != want || err != nil {
			t.Errorf("got %d bytes and %v, want %d", len(got), err, want)
		}
	}
}

func TestTheReaderFurthestBehindIsCutOffAndTold(t *testing.T) {
	t.Parallel()
	budget := &outputBudget{}
	small, large := budget.newBuffer(0, time.Now), budget.newBuffer(0, time.Now)
	near, far := small.open(false, true), large.open(false, true)
	fill(small, 1<<20)
	small.endRun()
	fill(large, outputBytes)
	if got, err := readAll(t, far); !errors.Is(err, errFellBehind) || !bytes.HasPrefix(got, []byte("sallyport: output was dropped")) {
		t.Errorf("got %.80q, %v", got, err)
	}
	if got, err := readAll(t, near); len(got) != 1<<20 || err != nil || budget.size != 0 {
		t.Errorf("the other reader got %d bytes and %v, and %d are kept", len(got), err, budget.size)
	}
}

func TestShortLinesAreRenderedInPieces(t *testing.T) {
	t.Parallel()
	view, total := &logView{framing: framing{stdout: true}, stamps: true}, 0
	must(t, view.render(writerFunc(func(p []byte) (int, error) {
		if total += len(p); len(p) > 2*chunkBytes {
			t.Errorf("one write of %d bytes", len(p))
		}
		return len(p), nil
	}), chunk{stdout, time.Unix(0, 0), []byte(strings.Repeat("\n", chunkBytes))}))
	if want := chunkBytes * len("12345678"+"1970-01-01T00:00:00.000000000Z \n"); total != want {
		t.Errorf("got %d bytes, want %d", total, want)
	}
}
