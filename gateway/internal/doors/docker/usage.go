package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

// statsInterval is the time between two samples, as in Docker.
const statsInterval = time.Second

// top has one set of columns, since no ps runs. It takes only the options of ps that list every process.
func top(k *call) error {
	if !slices.Contains([]string{"", "-e", "-ef", "-A", "ax", "aux", "-aux"}, k.QueryParam("ps_args")) {
		return problem.Invalid("the options of ps", `only -ef and aux are supported; for others, run ps with "docker exec"`)
	}
	processes, err := k.sandbox.Top(k.ctx, k.who)
	if err != nil {
		return err
	}
	rows, size := make([][]string, len(processes)), 0
	for i, p := range processes {
		number, seconds := func(n int64) string { return strconv.FormatInt(n, 10) }, int64(p.CPUTime.Seconds())
		rows[i] = []string{
			number(p.UID), number(p.PID), number(p.ParentPID), oneLine(p.State), number(p.ResidentBytes >> 10),
			fmt.Sprintf("%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60), oneLine(p.Command),
		}
		size += 2 * len(p.Command)
	}
	if err := k.share.ReserveResponse(k.ctx, int64(size)); err != nil {
		return err
	}
	return rest.Reply(k, http.StatusOK, object{"Titles": []string{"UID", "PID", "PPID", "STAT", "RSS", "TIME", "CMD"}, "Processes": rows})
}

// oneLine keeps a program's own text from moving the cursor, or passing for another row.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text)
}

// sample is what a container was using at one time. It is zero for one that is not running.
type sample struct {
	runner.Stats
	at        time.Time
	container runner.Container
}

func (d *door) sample(ctx context.Context, sandbox *sandboxes.Sandbox) (sample, error) {
	s := sandbox.State()
	if s.Status != sandboxes.StatusRunning {
		return sample{}, nil
	}
	stats, err := s.Container.Stats(ctx)
	if err != nil && s.Container.Dead() {
		return sample{}, nil
	}
	return sample{stats, d.Service.Now().UTC(), s.Container.Spec.Container}, err
}

// cpu gives the machine as many processors as the container has. Clients divide
// one change by the other and multiply by that count, so 100% is one processor.
func (s sample) cpu(since time.Time) object {
	if s.at.IsZero() {
		return object{"cpu_usage": object{"total_usage": 0}, "throttling_data": object{}}
	}
	cpus := s.container.CPUs()
	return object{
		"cpu_usage": object{"total_usage": s.CPUTime.Nanoseconds()}, "throttling_data": object{},
		"system_cpu_usage": max(s.at.Sub(since).Nanoseconds(), 0) * cpus, "online_cpus": cpus,
	}
}

func describeStats(sandbox *sandboxes.Sandbox, last, now sample) object {
	memory, pids := now.container.ProgramsCgroup()
	return object{
		"id": sandbox.ID, "name": "/" + sandbox.Name(), "os_type": "linux", "read": now.at, "preread": last.at,
		"cpu_stats": now.cpu(sandbox.Created), "precpu_stats": last.cpu(sandbox.Created),
		"memory_stats": object{"usage": now.MemoryBytes, "limit": memory, "stats": object{}},
		"pids_stats":   object{"current": now.Processes, "limit": pids},
		"blkio_stats":  object{}, "networks": object{},
	}
}

// stats streams until the container is removed. A single answer waits for a second sample, unless it is one-shot.
func (d *door) stats(k *call) error {
	streamed := k.QueryParam("stream") == "" || k.flag("stream")
	if streamed && k.flag("one-shot") {
		return problem.Invalid("one-shot", "it needs stream=false")
	}
	ctx, stream, err := k.openStream(k.ctx, false)
	if err != nil {
		return err
	}
	defer stream.Close()
	var response *json.Encoder
	for last := (sample{}); ; {
		now, err := d.sample(ctx, k.sandbox)
		switch {
		case response != nil && ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case streamed:
			if response == nil {
				response = json.NewEncoder(k.beginResponse("application/json"))
			}
			if response.Encode(describeStats(k.sandbox, last, now)) != nil {
				panic(http.ErrAbortHandler)
			}
		case k.flag("one-shot") || now.at.IsZero() || !last.at.IsZero():
			return rest.Reply(k, http.StatusOK, describeStats(k.sandbox, last, now))
		}
		select {
		case <-time.After(statsInterval):
		case <-ctx.Done():
			panic(http.ErrAbortHandler)
		case <-k.sandbox.Removed():
			if streamed {
				return nil
			}
		}
		last = now
	}
}
