package launcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

const cleanUpPause = 100 * time.Millisecond

// Process is a running launcher. It stops when the process that started it ends, for whatever reason.
type Process struct {
	Socket string
	stdin  io.Closer
	done   chan struct{}
	err    error
}

// startup is what a launcher writes to its standard output, once.
type startup struct{ Socket, Error string }

// Start runs a launcher, and returns once it listens. program is the path of the sallyport command.
func Start(program string, config Config) (*Process, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the launcher must run as root")
	}
	cmd := exec.Command(program, "launcher", "--"+ChildFlag)
	cmd.Args[0], cmd.Stderr, cmd.Env = "sallyport", os.Stderr, []string{"PATH=" + os.Getenv("PATH")}
	if err := inNamespaces(cmd); err != nil {
		return nil, err
	}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting the launcher in namespaces of its own: %w", err)
	}
	var started startup
	if err = json.NewEncoder(stdin).Encode(config); err == nil {
		err = json.NewDecoder(stdout).Decode(&started)
	}
	p := &Process{Socket: started.Socket, stdin: stdin, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_, _ = io.Copy(io.Discard, stdout) // until it has begun to exit
		if err := wait(cmd, config); err != nil {
			p.err = fmt.Errorf("the launcher ended: %w", err)
		}
	}()
	switch {
	case err != nil:
		return nil, errors.Join(fmt.Errorf("the launcher did not start: %w", err), p.Stop())
	case started.Error != "":
		_ = p.Stop() // it has said why it failed
		return nil, errors.New(started.Error)
	}
	return p, nil
}

// wait helps a launcher that was killed to finish: it cannot while one of its containers waits for a frozen disk.
func wait(cmd *exec.Cmd, config Config) error {
	exited := make(chan error)
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		case err := <-exited:
			if err != nil {
				cleanUpAfter(config)
			}
			return err
		case <-time.After(cleanUpPause):
			cleanUpAfter(config)
		}
	}
}

// Done is closed when the launcher and all its containers have ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Stop has the launcher remove its containers and exit, and waits for that. It may be called again.
func (p *Process) Stop() error {
	_ = p.stdin.Close()
	<-p.done
	return p.err
}
