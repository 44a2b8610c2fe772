package protocol

import (
	"bytes"
	"encoding/json"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
)

func encode(t *testing.T, request Request) []byte {
	line, err := json.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	return append(line, '\n')
}

func TestALaunchAndWhatFollowsItArriveWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		launch := runner.Launch{Decision: "d", Deadline: time.Unix(random.Int64N(1<<32), 0).UTC(),
			Image:     runner.Image{Manifest: "m", Config: "c", GuestFrom: &runner.Image{Manifest: "gm", Config: "gc"}},
			Container: runner.Container{Hostname: strings.Repeat("\n\"", random.IntN(3000)), Limits: runner.ContainerLimits{MemoryBytes: random.Int64()}}}
		body := bytes.Repeat([]byte("a\n"), random.IntN(MaxRequestBytes))
		line := encode(t, Request{Version: Version, Launch: LaunchOf(launch)})
		request, rest, err := ReadRequest(iotest.HalfReader(bytes.NewReader(append(line, body...))))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(launch, request.Launch.Runner()); diff != "" {
			t.Error(diff)
		}
		if got, err := io.ReadAll(rest); err != nil || !bytes.Equal(got, body) {
			t.Errorf("%d of %d bytes followed: %v", len(got), len(body), err)
		}
	}
}

func FuzzReadRequest(f *testing.F) {
	for _, seed := range []string{`{"version":3,"call":"facts"}`, `{"version":3,"launch":{"container":{"mounts":[{}]}}}`, `{"version":99}`, `{"version":3}{}`, `null`} {
		f.Add([]byte(seed + "\nbody"))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		request, rest, err := ReadRequest(bytes.NewReader(input))
		if err != nil {
			return
		}
		line, body, _ := bytes.Cut(input, []byte("\n"))
		if got, _ := io.ReadAll(rest); !json.Valid(line) || request.Version != Version || !bytes.Equal(got, body) {
			t.Errorf("read %+v, followed by %q", request, got)
		}
	})
}
