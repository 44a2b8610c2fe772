package e2b

import (
	"bytes"
	"encoding/json"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
)

// The program that policy sees is the one that any other reader of the JSON would see.
func FuzzStart(f *testing.F) {
	for _, seed := range []string{
		`{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "ls | wc"], "envs": {"A": "b"}, "cwd": "~/a/../b"}, "stdin": false}`,
		`{"process": {"cmd": "/bin/bash", "args": ["-i", "-l"]}, "pty": {"size": {"cols": 80, "rows": 24}}}`,
		`{"process": {"cmd": "a", "CMD": "b"}}`, `{"process": {"cmd": "a", "cmd": "b"}}`, `{"pty": {"size": {"cols": 70000}}}`, `{"tag": "a"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var asked, other startRequest
		var parsed request.Parsed
		err := decode(body, &asked)
		if err == nil {
			parsed, err = request.Parser{}.Parse(policies.ActionExec, asked.translate(client.Sandbox{Home: home}, true))
		}
		if err != nil {
			wantRefusal(t, err)
			return
		}
		if err := json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &other); err != nil {
			t.Fatal(err)
		}
		program := parsed.Facts.Program
		if !slices.Equal(program.Args, append([]string{other.Process.Program}, other.Process.Args...)) || program.TTY != (other.Terminal != nil) {
			t.Errorf("policy sees %+v", program)
		}
	})
}

func FuzzMessages(f *testing.F) {
	for _, seed := range []string{
		`{"process": {"pid": 7}, "input": {"stdin": "aGk="}}`, `{"process": {"pid": 7}, "signal": "SIGNAL_SIGKILL"}`, `{"signal": 15}`, `{"signal": {"a": []}}`,
		`{"process": {"pid": -1}, "pty": {"size": {"rows": 1}}}`, `{"path": "~/../..", "depth": 4294967295}`, `{"path": "a", "recursive": true}`,
		`{"source": "a", "destination": "b"}`, `{"watcherId": "a"}`, `{"timeout": 5, "memory": false}`, `{"name": "a"}`,
		`{"code": "1", "context_id": null, "language": " JS", "env_vars": {"A": "b"}}`, `{"language": "python", "cwd": "a"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var (
			signal    signalRequest
			lifecycle lifecycleRequest
			list      listRequest
			execute   executeRequest
			others    otherFields
		)
		errs := []error{}
		for _, into := range []any{
			&signal, &lifecycle, &list, &execute, &others,
			&inputRequest{}, &resizeRequest{}, &processRequest{}, &moveRequest{}, &watchRequest{}, &watcherRequest{}, &contextRequest{},
		} {
			errs = append(errs, decode(body, into))
		}
		_, signalErr := signal.name()
		timeout, timeoutErr := lifecycle.timeout()
		_, executeErr := request.Parser{}.Parse(policies.ActionExec, execute.program(client.Sandbox{}))
		for _, err := range append(errs, signalErr, timeoutErr, executeErr, others.check("", nil)) {
			if err != nil {
				wantRefusal(t, err)
			}
		}
		if name := resolve(client.Sandbox{Home: home}, list.Path); timeout < 0 || !path.IsAbs(name) || name != path.Clean(name) {
			t.Errorf("got the time-out %v and the path %q", timeout, name)
		}
	})
}

func FuzzListQuery(f *testing.F) {
	for _, seed := range []string{"", "limit=1&order=asc&nextToken=a", "state=running,paused&startedAfter=2027-01-01T00:00:00.000Z", "metadata=a%3Db%2526c", "limit=-1", "a=%"} {
		f.Add(seed, "a&b=c", "%41 +é")
	}
	f.Fuzz(func(t *testing.T, raw, key, value string) {
		query, err := parseListQuery(raw, "metadata", "state", "startedAfter")
		if err == nil && (query.limit < 1 || query.limit > maxPage) {
			t.Errorf("the limit is %d", query.limit)
		}
		if err == nil {
			_, err = parseSandboxFilter(query.Values)
		}
		if err != nil {
			wantRefusal(t, err)
		}
		pair := url.Values{url.PathEscape(key): {url.PathEscape(value)}}
		filter, err := parseSandboxFilter(url.Values{"metadata": {pair.Encode()}})
		if diff := cmp.Diff(map[string]string{key: value}, filter.tags); err != nil || diff != "" {
			t.Errorf("%v (-want +got):\n%s", err, diff)
		}
	})
}

// A display comes from the sandbox. It must stay inside its own line, and cannot change that line's type.
func FuzzResultLine(f *testing.F) {
	f.Add("text/plain", "é😀\n\u2028")
	f.Add("application/json", "{\n\"a\": \"é\"}")
	f.Add("type", "error")
	f.Fuzz(func(t *testing.T, mediaType, value string) {
		var line strings.Builder
		if err := writeASCII(&line, resultLine(map[string]string{mediaType: value})); err != nil {
			t.Fatal(err)
		}
		var got struct{ Type, Text string }
		text, oneLine := strings.CutSuffix(line.String(), "\n")
		if err := json.Unmarshal([]byte(text), &got); err != nil && mediaType != "application/json" {
			t.Fatal(err)
		} else if err == nil && (got.Type != "result" || mediaType == "text/plain" && utf8.ValidString(value) && got.Text != value) {
			t.Errorf("got %+v", got)
		}
		if !oneLine || strings.ContainsFunc(text, func(r rune) bool { return r == '\n' || r > unicode.MaxASCII }) {
			t.Errorf("got %q", text)
		}
	})
}
