package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// sentBytes is what one request sent: its code, its standard input, its upload and each of its files.
type sentBytes map[string]string

// requestMaker sends arbitrary legal requests, and keeps what each sent.
type requestMaker struct {
	*rand.Rand
	t                  *testing.T
	door               dockerDoor
	mcp                func(tool string, arguments any)
	sandbox, container string
	sent               []sentBytes
}

// bytes returns awkward content of up to most bytes, often near a size at which the log changes its ways.
func (m *requestMaker) bytes(most int) string {
	sizes := []int{1, m.IntN(100), m.IntN(10_000), 128<<10 + m.IntN(3) - 1, 256<<10 + m.IntN(3) - 1, m.IntN(most)}
	size := max(1, min(most, sizes[m.IntN(len(sizes))]))
	if fills := []string{"\x00", "<", "é世\u2028\r\n", "\ufeff\"\\", "\xff\xc3"}; m.IntN(2) == 0 {
		return strings.Repeat(fills[m.IntN(len(fills))], size)[:size]
	}
	return string(noise(byte(m.Uint32()), size))
}

func (m *requestMaker) name() string {
	return []string{"", "deep/er/", "é <&> ", "%41"}[m.IntN(4)] + strconv.Itoa(m.IntN(1e6))
}

// request returns a program with code, input and files, or only files.
func (m *requestMaker) request(program bool) client.Request {
	request, sent := patient(client.Request{}), sentBytes{}
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for range m.IntN(3) {
		name, content := m.name(), m.bytes(200<<10)
		request.Files, sent["file "+name] = append(request.Files, client.File{Path: name, Content: encode(content), Encoding: "base64"}), content
	}
	if program {
		request.Language, request.Code = "python", "import sys; sys.stdin.buffer.read()\r\n# "+strings.ToValidUTF8(m.bytes(10_000), "?")
		sent["code"], sent["stdin"] = request.Code, m.bytes(270<<10)
		request.Stdin, request.StdinEncoding = encode(sent["stdin"]), "base64"
	}
	m.expect(sent)
	return request
}

func (m *requestMaker) expect(sent sentBytes) {
	if len(sent) > 0 {
		m.sent = append(m.sent, sent)
	}
}

func (m *requestMaker) stream(name string, most int) string {
	content := m.bytes(most)
	m.expect(sentBytes{name: content})
	return content
}

func (m *requestMaker) inSandbox(arguments any) map[string]any {
	members := fromJSON[map[string]any](m.t, toJSON(m.t, arguments))
	members["sandbox_id"] = m.sandbox
	return members
}

func (m *requestMaker) docker(stdin string, args ...string) {
	if got := m.door.try(m.t, stdin, args...); got.code != 0 {
		m.t.Fatalf("docker %q: %+v", args, got)
	}
}

// steps has one for each way in which bytes enter.
func (m *requestMaker) steps() []func() {
	t, ctx, agent := m.t, m.t.Context(), m.door.Agent
	must := func(_ any, err error) { t.Helper(); gt.Must(t, err) }
	return []func(){
		func() { must(agent.Run(ctx, m.request(true))) },
		func() { must(agent.RunStream(ctx, m.request(true), client.Stream{})) },
		func() { must(agent.Check(ctx, m.request(true))) },
		func() { must(agent.Exec(ctx, m.sandbox, m.request(true))) },
		func() { gt.Must(t, agent.DeleteSandbox(ctx, createSandbox(t, agent, m.request(false)))) },
		func() {
			gt.Must(t, agent.PutFile(ctx, m.sandbox, m.name(), strings.NewReader(m.stream("upload", 1<<20))))
		},
		func() {
			gt.Must(t, agent.PutFile(ctx, m.sandbox, m.name(), io.MultiReader(strings.NewReader(m.stream("upload", 1<<20)))))
		},
		func() { m.mcp("run_code", m.request(true)) },
		func() { m.mcp("exec_in_sandbox", m.inSandbox(m.request(true))) },
		func() {
			content := base64.StdEncoding.EncodeToString([]byte(m.stream("upload", 600<<10)))
			m.mcp("write_file", m.inSandbox(client.File{Path: m.name(), Content: content, Encoding: "base64"}))
		},
		func() {
			m.docker(m.stream("stdin", 1<<20), "run", "--rm", "-i", dockerImage, "sh", "-c", "cat >/dev/null")
		},
		func() { m.docker(m.stream("stdin", 1<<20), "exec", "-i", m.container, "sh", "-c", "cat >/dev/null") },
		func() {
			archive := dockerTar(t, dockerEntry{Name: m.name(), Content: m.bytes(1 << 20)}, dockerEntry{Name: m.name(), Content: m.bytes(1000)})
			m.expect(sentBytes{"upload": archive})
			m.docker(archive, "cp", "-", m.container+":/workspace")
		},
	}
}

// rebuild reads evidence as docs/audit.md describes it, with none of the gateway's code for payloads.
func rebuild(t *testing.T, evidence []byte) (all []sentBytes) {
	unzipped, err := gzip.NewReader(bytes.NewReader(evidence))
	gt.Must(t, err)
	lines, decisions := bufio.NewScanner(unzipped), map[string]sentBytes{}
	for lines.Buffer(nil, 64<<20); lines.Scan(); {
		line := fromJSON[struct {
			Leaf     string
			Payloads map[string][]byte
		}](t, lines.Text())
		if line.Leaf == "" {
			continue
		}
		leaf, sent := fromJSON[audit.Leaf](t, line.Leaf), sentBytes{}
		add := func(name, text, encoding string) {
			data, err := client.Decode(text, encoding)
			if gt.Must(t, err); len(data) > 0 {
				sent[name] += string(data)
			}
		}
		switch leaf.Kind {
		case "decision":
			decisions[leaf.ID], all = sent, append(all, sent)
			add("code", string(line.Payloads["code"]), "")
			if files := line.Payloads["files"]; files != nil {
				request := fromJSON[client.Request](t, string(files))
				add("stdin", request.Stdin, request.StdinEncoding)
				for _, file := range request.Files {
					add("file "+file.Path, file.Content, file.Encoding)
				}
			}
		case "chunk":
			sent = decisions[leaf.Parent]
			add("stdin", string(line.Payloads["stdin"]), "")
			add("upload", string(line.Payloads["upload"]), "")
		}
	}
	gt.Must(t, lines.Err())
	return all
}

// SALLYPORT_SEED chooses other requests.
func TestRecordRebuildsEveryByteThatWasSent(t *testing.T) {
	t.Parallel()
	seed, _ := strconv.ParseUint(os.Getenv("SALLYPORT_SEED"), 10, 64)
	d := dockerStart(t, "")
	session := mcpOverHTTP(t, d.Agent)
	m := &requestMaker{
		Rand: rand.New(rand.NewPCG(seed, 12)), t: t, door: d,
		sandbox: createSandbox(t, d.Agent, client.Request{Profile: "standard"}), container: d.must(t, "run", "-d", dockerImage, "sleep", "600"),
		mcp: func(tool string, arguments any) { mcpCall(t, session, tool, toJSON(t, arguments), false, "") },
	}
	steps := m.steps()
	for _, step := range m.Perm(3 * len(steps)) {
		steps[step%len(steps)]()
	}

	evidence := d.Do(d.Client("auditor", "auditor").Token, http.MethodGet, "/v1/audit/export?format=evidence", "").Body
	_, err := audit.VerifyEvidence(strings.NewReader(evidence), audit.Trust{}, nil)
	gt.Must(t, err)
	summarise := func(requests []sentBytes) (summaries []map[string]string) {
		for _, sent := range requests {
			summary := map[string]string{}
			for name, content := range sent {
				summary[name] = fmt.Sprintf("%d bytes, %s", len(content), contractHash(content))
			}
			if len(summary) > 0 {
				summaries = append(summaries, summary)
			}
		}
		return summaries
	}
	if diff := cmp.Diff(summarise(m.sent), summarise(rebuild(t, []byte(evidence)))); diff != "" || len(m.sent) < 2*len(steps) {
		t.Errorf("seed %d, %d requests (-sent +rebuilt):\n%s", seed, len(m.sent), diff)
	}
}
