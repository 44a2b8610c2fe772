package e2e

import (
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestDockerCLI(t *testing.T) {
	t.Parallel()
	dockerCLISuite(t, "docker")
}

// dockerBytes is every kind of byte, and more than a pipe or a window holds.
func dockerBytes() string {
	data := make([]byte, 700<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// dockerCLISuite is what every release of the docker command must pass.
func dockerCLISuite(t *testing.T, program string) {
	dockerCLISuiteAt(t, dockerStart(t, ""), program)
}

func dockerCLISuiteAt(t *testing.T, d dockerDoor, program string) {
	d.program = program
	t.Run("run --rm", func(t *testing.T) {
		got := d.try(t, "", "run", "--rm", dockerImage, "sh", "-c", `printf 'o\n\n\377'; printf e >&2; exit 3`)
		dockerWantText(t, got.stderr, "WARNING: Sallyport's standard profile applied --network none --user 65534:65534 --read-only --cap-drop ALL", "--memory 256m --cpus 0.5 --pids-limit 64")
		dockerWant(t, got, printed{"o\n\n\xff", "e", 3})
		if left := d.Containers(); len(left) > 0 || d.must(t, "ps", "-aq") != "" {
			t.Errorf("containers are left: %v", left)
		}
	})
	t.Run("run -i", func(t *testing.T) {
		data := dockerBytes()
		dockerWant(t, d.try(t, data, "run", "--rm", "-i", dockerImage, "cat"), printed{stdout: data})
		// Most of this input is never read.
		dockerWant(t, d.try(t, "first\n"+data, "run", "--rm", "-i", dockerImage, "head", "-n1"), printed{stdout: "first\n"})
	})
	t.Run("run -t", func(t *testing.T) {
		dockerWant(t, d.try(t, "", "run", "--rm", "-t", dockerImage, "sh", "-c", "test -t 1 && echo $TERM; echo e >&2; exit 4"), printed{"xterm\r\ne\r\n", "", 4})
	})
	t.Run("run -it", func(t *testing.T) {
		cmd := d.command(t, program, "run", "--rm", "-it", dockerImage, "sh", "-c", `stty size; read line; echo "got $line"; exit 5`)
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
		gt.Must(t, err)
		defer terminal.Close()
		_, err = terminal.WriteString("typed\n")
		gt.Must(t, err)
		shown, _ := io.ReadAll(terminal) // a terminal ends with an error
		_ = cmd.Wait()
		dockerWantText(t, string(shown), "31 97\r\n", "got typed\r\n")
		if code := cmd.ProcessState.ExitCode(); code != 5 {
			t.Errorf("got exit code %d", code)
		}
	})
	t.Run("run -d", func(t *testing.T) { dockerDetached(t, d) })
}

func dockerDetached(t *testing.T, d dockerDoor) {
	id := d.must(t, "run", "-d", "--name", "box", "-e", "A=run", "-e", "B=run", dockerImage, "sh", "-c", "echo out; echo err >&2; exec sleep 600")
	dockerWant(t, d.try(t, "", "exec", "-e", "B=exec", "box", "sh", "-c", "echo $A $B $PWD; echo e >&2; exit 7"), printed{"run exec /workspace\n", "e\n", 7})
	data := dockerBytes()
	dockerWant(t, d.try(t, data, "exec", "-i", id[:12], "cat"), printed{stdout: data})
	dockerWant(t, d.try(t, "", "exec", "-t", "-w", "/app", id, "cat", "data.txt"), printed{stdout: "from the image\r\n"})
	gt.Eventually(t, "the logs", func() bool { return d.try(t, "", "logs", "box") == printed{"out\n", "err\n", 0} })

	local := t.TempDir()
	gt.WriteFile(t, local+"/in/sub/odd name é.bin", data)
	gt.Must(t, os.Symlink("sub/odd name é.bin", local+"/in/link"))
	d.must(t, "cp", local+"/in", "box:/workspace")
	d.must(t, "cp", local+"/in/sub/odd name é.bin", "box:/tmp/renamed")
	dockerWant(t, d.try(t, "", "exec", "box", "cat", "in/link"), printed{stdout: data})
	for from, file := range map[string]string{"/workspace/in": "/link", "/workspace/in/.": "/sub/odd name é.bin", "/tmp/renamed": ""} {
		to := filepath.Join(t.TempDir(), "out")
		d.must(t, "cp", "box:"+from, to)
		if back, err := os.ReadFile(to + file); err != nil || string(back) != data {
			t.Errorf("%s came back as %d other bytes: %v", from, len(back), err)
		}
	}

	dockerEqual(t, d.must(t, "ps", "--format", "{{.ID}} {{.Names}} {{.Image}} {{.State}}"), id[:12]+" box "+dockerImage+" running")
	d.fails(t, []string{"rm", "box"}, "it is running")
	d.must(t, "stop", "box")
	dockerEqual(t, d.must(t, "ps", "-q"), "")
	if listed := d.must(t, "ps", "-a"); !strings.Contains(listed, "Exited (143)") {
		t.Errorf("got %s", listed)
	}
	dockerEqual(t, d.must(t, "wait", "box"), "143")
	d.must(t, "rm", "box")
	d.fails(t, []string{"logs", "box"}, "No such container: box")
	if left := d.Containers(); len(left) > 0 {
		t.Errorf("containers are left: %v", left)
	}
}
