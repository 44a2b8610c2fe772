package bench

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// The same login shell runs in the same sandbox, as a command of E2B's SDKs and as an exec of REST, in turns.
func BenchmarkE2BCommand(b *testing.B) {
	const rounds = 501
	onBackends(b, func(b *testing.B, config string) {
		// With half a core, most of each round is the wait for the CPU quota, which would hide the door's own time.
		g := spawn(b, config+"e2b: {templates: {base: {profile: build}}}\n", 0)
		var sandbox struct{ SandboxID, EnvdAccessToken string }
		gt.Must(b, json.Unmarshal([]byte(g.Do("", http.MethodPost, "/v2/sandboxes", "", "X-API-KEY", g.Agent.Token).Body), &sandbox))
		const start = `{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "echo 2"]}, "stdin": false}`
		envelope := string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start)))) + start
		door, rest := newPoster(b, g.URL, ""), newPoster(b, g.URL, g.Agent.Token)
		door.headers = fmt.Sprintf("X-Access-Token: %s\r\nContent-Type: application/connect+json\r\nConnect-Timeout-Ms: 60000\r\n", sandbox.EnvdAccessToken)
		sides := []func() error{
			func() error { return door.post("/process.Process/Start", envelope, `"exitCode":0`) },
			func() error {
				return rest.post("/v1/sandboxes/"+sandbox.SandboxID+"/exec", `{"command": ["/bin/bash", "-l", "-c", "echo 2"], "cwd": "/home/user"}`, `"exit_code":0`)
			},
		}
		times := make([]samples, len(sides))
		for round := range rounds {
			for i := range sides {
				turn := (round + i) % len(sides)
				times[turn].time(b, sides[turn])
			}
		}
		ratio := times[0].median() / times[1].median()
		report(b, map[string]float64{"door-ms": times[0].median(), "rest-ms": times[1].median(), "x-rest-time": ratio})
	})
}
