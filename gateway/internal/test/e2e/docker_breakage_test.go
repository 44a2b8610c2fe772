package e2e

import (
	"bufio"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// Each of these is a way in which a server has broken a real client.
func TestDockerWhatBreaksClients(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "")
	box := d.create(t, "/containers/create", dockerBody("", "sleep", "600"))
	d.call(t, http.StatusNoContent, http.MethodPost, "/containers/"+box+"/start", "")
	exec := func(body string) string { return "/exec/" + d.create(t, "/containers/"+box+"/exec", body) }

	t.Run("a half-close is not a disconnect", func(t *testing.T) {
		conn := d.send(t, exec(`{"Cmd": ["sh", "-c", "sleep 0.2; echo late"], "AttachStdout": true}`)+"/start", true, "{}", "")
		gt.Must(t, conn.CloseWrite())
		conn.head(t)
		stdout, _ := conn.output(t)
		dockerEqual(t, stdout, "late\n")
	})
	t.Run("a half-close is passed on, even before the start", func(t *testing.T) {
		id := d.create(t, "/containers/create", dockerBody(`"OpenStdin": true, "StdinOnce": true,`, "cat"))
		conn := d.send(t, "/containers/"+id+"/attach?stream=1&stdin=True&stdout=true", true, "", "early")
		gt.Must(t, conn.CloseWrite())
		conn.head(t)
		d.call(t, http.StatusNoContent, http.MethodPost, "/containers/"+id+"/start", "")
		stdout, _ := conn.output(t)
		dockerEqual(t, stdout, "early")
	})
	t.Run("the headers of wait come at once", func(t *testing.T) {
		id := d.create(t, "/containers/create", dockerBody("", "sh", "-c", "exit 6"))
		response, err := http.ReadResponse(d.send(t, "/v1.44/containers/"+id+"/wait?condition=next-exit", false, "", "").reader, nil)
		gt.Must(t, err)
		defer response.Body.Close()
		d.call(t, http.StatusNoContent, http.MethodPost, "/containers/"+id+"/start", "")
		body, err := io.ReadAll(response.Body)
		gt.Must(t, err)
		dockerEqual(t, string(body), `{"StatusCode":6}`+"\n")
	})
	t.Run("an upgrade gets 101, and no upgrade 200", func(t *testing.T) {
		for upgrade, status := range map[bool]string{true: "HTTP/1.1 101 UPGRADED", false: "HTTP/1.1 200 OK"} {
			conn := d.send(t, exec(`{"Cmd": ["echo", "hi"], "AttachStdout": true}`)+"/start", upgrade, "{}", "")
			dockerEqual(t, conn.head(t), status)
			stdout, _ := conn.output(t)
			dockerEqual(t, stdout, "hi\n")
		}
		direct := d.call(t, http.StatusOK, http.MethodPost, exec(`{"Cmd": ["echo", "hi"], "AttachStdout": true}`)+"/start", "{}")
		dockerEqual(t, direct.Body, "\x01\x00\x00\x00\x00\x00\x00\x03hi\n")
	})
	t.Run("the 101 is read alone, even by a client that is late", func(t *testing.T) {
		path := exec(`{"Cmd": ["echo", "hi"], "AttachStdout": true}`)
		conn := d.send(t, path+"/start", true, "{}", "")
		gt.Eventually(t, "the exec's end", func() bool {
			return strings.Contains(d.call(t, http.StatusOK, http.MethodGet, path+"/json", "").Body, `"ExitCode":0`)
		})
		conn.head(t)
		conn.reader = bufio.NewReader(conn) // as docker-py does
		stdout, _ := conn.output(t)
		dockerEqual(t, stdout, "hi\n")
	})
	t.Run("inspect has Config", func(t *testing.T) {
		got := fromJSON[struct{ Config *struct{ Image string } }](t, d.call(t, http.StatusOK, http.MethodGet, "/containers/"+box+"/json", "").Body)
		if got.Config == nil || got.Config.Image != dockerImage {
			t.Errorf("got %+v", got.Config)
		}
	})
	t.Run("an archive has its stat header", func(t *testing.T) {
		for _, method := range []string{http.MethodHead, http.MethodGet} {
			header := d.call(t, http.StatusOK, method, "/containers/"+box+"/archive?path=/app/data.txt", "").Header
			stat, err := base64.StdEncoding.DecodeString(header.Get("X-Docker-Container-Path-Stat"))
			gt.Must(t, err)
			dockerWantText(t, string(stat), `"name":"data.txt"`, `"size":15`, `"mode":493`)
		}
	})
	t.Run("create never answers 404", func(t *testing.T) {
		for _, image := range []string{"registry.invalid/absent:1", "sha256:" + strings.Repeat("0", 64), "NOT A NAME"} {
			answer := d.call(t, http.StatusForbidden, http.MethodPost, "/containers/create", `{"Image": "`+image+`", "Cmd": ["true"]}`)
			dockerWantText(t, answer.Body, "image.verified")
		}
	})
}
